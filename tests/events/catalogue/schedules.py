"""One invented schedule in each format."""

FRAB = {
    "schedule": {
        "version": "Maple",
        "base_url": "https://example.org/camp/",
        "conference": {
            "acronym": "C30",
            "title": "Camp Süd",
            "start": "2030-10-26",
            "end": "2030-10-26",
            "days": [
                {
                    "date": "2030-10-26",
                    "rooms": {
                        "Tent": [
                            {
                                "id": 1,
                                "title": "Größe",
                                "date": "2030-10-26T23:30:00+02:00",
                                "duration": "01:00",
                                "url": "talks/1",
                                "persons": [{"id": 5, "public_name": "Zoë"}, {"code": "AB", "name": "Bo"}],
                            },
                            {
                                "id": 1,
                                "title": "Dawn",
                                "date": "2030-10-27T04:00:00+01:00",
                                "duration": "1:02:00",
                                "url": "javascript:alert(1)",
                                "persons": [{"id": 5, "public_name": "Zoë"}],
                            },
                        ]
                    },
                }
            ],
        },
    }
}
PENTABARF = """<?xml version="1.0" encoding="UTF-8"?>
<schedule><conference><title>Old Days</title><venue>Uni</venue><city>Gent</city><day_change>09:00:00</day_change>
</conference><day date="2030-02-02"><room name="A &amp; B">
<event id="7"><start>08:30</start><duration>0:45:00</duration><title>Früh</title>
<abstract>&lt;p&gt;One &amp;amp; two.&lt;/p&gt;&lt;p&gt;Three.&lt;/p&gt;</abstract>
<persons><person id="0">Ann</person><person id="0">Bob</person></persons></event>
<event id="8"><start>00:30</start><duration>1:00:00</duration><title>Late</title><persons/>
<recording><url>https://example.org/8.webm</url></recording></event>
</room></day></schedule>"""
SESSIONIZE = {
    "sessions": [
        {
            "id": "1",
            "title": "Cloud",
            "startsAt": "2030-04-16T08:00:00",
            "endsAt": "2030-04-16T08:50:00",
            "speakers": ["s"],
            "roomId": 3,
            "categoryItems": [10, 20],
        },
        {"id": "2", "title": "Not placed", "startsAt": None, "endsAt": None, "speakers": [], "roomId": None},
    ],
    "speakers": [{"id": "s", "firstName": "Sam", "lastName": "Ple", "links": [{"url": "https://example.org/sam"}]}],
    "rooms": [{"id": 3, "name": "Dev"}],
    "categories": [
        {"title": "Track", "items": [{"id": 10, "name": "Ops"}]},
        {"title": "Level", "items": [{"id": 20, "name": "Expert"}]},
    ],
}
SITE = """
import { image } from "./assets";
throw new Error("this file was run");
const venue = { name: 'Hall \\u00e9', mapImage: "x.png" } as const;
const early = [{ name: "Early", price: 19.90, currency: "EUR", endsAt: `2030-03-01T00:00` }];
export const secrets = { key: process.env.KEY };
export const events: Event[] = [
  // The next one.
  { slug: "days", title: "Days " + "of Data", start: "2030-05", timeZone: "Europe/Vienna", venue, tickets: [...early] },
] satisfies Event[];
"""


def calendar(*entries, head=""):
    events = "".join("BEGIN:VEVENT\n" + entry.replace("|", "\n") + "\nEND:VEVENT\n" for entry in entries)
    return f"BEGIN:VCALENDAR\nVERSION:2.0\nX-WR-CALNAME:Meet\n{head}{events}END:VCALENDAR\n".replace("\n", "\r\n")

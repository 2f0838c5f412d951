import pytest
import vobject

from counterfoil import Invalid, NotFound
from counterfoil.app import registry
from counterfoil.events.extension import Events
from counterfoil.kernel.operation import Exposure
from counterfoil.surfaces.cli.arguments import spell


def item(id, start=None, end=None, **more):
    return {"id": id, "title": id, "start": start, "end": end, **more}


def ticket(id, price, **window):
    return {"id": id, "name": "Standard", "price": price, "currency": "EUR", **window}


def test_every_lookup_answers_from_the_example_says_so_and_writes_nothing(sqlite_world):
    lookups = [*registry.operations_of("catalogue").values(), *registry.operations_of("directory").values()]
    for operation in (each for each in lookups if each.exposure is Exposure.PUBLIC):
        words = spell(operation, operation.example())
        result, shown = sqlite_world.cli(*words, "--json").json, sqlite_world.cli(*words)

        assert operation.as_tool
        assert (result["invented"], result["stale"], result["published_at"][:4]) == (True, False, "2026")
        assert shown.status == 0
        assert "invented example" in shown.text + shown.stderr
    assert list(sqlite_world.root.iterdir()) == []


def test_a_price_holds_from_its_start_up_to_but_not_at_its_end(publish, at):
    tickets = [ticket("early", 190, ends_at="2030-03-01T00:00"), ticket("late", "290.50", starts_at="2030-03-01")]
    catalogue = publish({"tickets": tickets, "registration": {"url": "https://tickets.example.org/"}})

    def prices(moment):
        at(moment)
        return [str(each.price) for each in catalogue.tickets().items if each.state == "open"]

    assert prices("2030-02-28T22:59:59.999999Z") == ["190"]
    assert prices("2030-02-28T23:00:00Z") == ["290.50"]
    assert prices("2030-05-15T22:00:00Z") == []
    assert catalogue.tickets().items[0].registration.url == "https://tickets.example.org/"


def test_a_price_changes_in_the_hour_that_happens_twice(publish, at):
    change = "2030-10-27T02:15+01:00"
    catalogue = publish(
        {"end": "2030-11", "tickets": [ticket("a", 1, ends_at=change), ticket("b", 2, starts_at=change)]}
    )

    at("2030-10-27T02:45+02:00")  # Later by the clock's face, and half an hour earlier.

    assert [each.state for each in catalogue.tickets().items] == ["open", "upcoming"]


@pytest.mark.parametrize(
    ("event", "moment", "state"),
    [
        ({"timezone": "Pacific/Auckland"}, "2030-05-13T11:59:59Z", "upcoming"),
        ({"timezone": "Pacific/Auckland"}, "2030-05-13T12:00:00Z", "ongoing"),
        ({"timezone": "America/Los_Angeles"}, "2030-05-16T06:59:59Z", "ongoing"),
        ({"timezone": "America/Los_Angeles"}, "2030-05-16T07:00:00Z", "past"),
        ({"start": "2030-03-31", "end": None}, "2030-03-30T23:00:00Z", "ongoing"),
        ({"start": "2030-03-31", "end": None}, "2030-03-31T22:00:00Z", "past"),  # That day has 23 hours.
        ({"start": "2030-10-27", "end": None}, "2030-10-27T22:59:59Z", "ongoing"),  # That one has 25.
        ({"start": "2030-05", "end": None}, "2030-05-31T21:59:59Z", "upcoming"),
        ({"start": "2030-05", "end": None}, "2030-05-31T22:00:00Z", "past"),
        ({"cancelled": True}, "2030-05-14T12:00:00Z", "cancelled"),
        ({"agenda": [item("party", "2030-05-15T22:00", "2030-05-16T02:00")]}, "2030-05-16T01:59+02:00", "ongoing"),
        ({"agenda": [item("party", "2030-05-15T22:00", "2030-05-16T02:00")]}, "2030-05-16T02:00+02:00", "past"),
    ],
)
def test_state_is_worked_out_in_the_events_own_zone(publish, at, event, moment, state):
    catalogue = publish(event)
    at(moment)

    assert catalogue.event("conf").state == state
    assert catalogue.events(state=state).total == 1


def test_a_result_goes_stale_when_its_publisher_said_it_would(publish, at):
    catalogue = publish({}, fresh_for="7d")

    at("2030-01-07T23:59:59Z")
    assert not catalogue.events().stale
    at("2030-01-08T00:00:00Z")
    assert catalogue.events().stale
    assert "may be out of date" in catalogue.ask("When is Conf?").answer


def test_the_agenda_is_in_order_of_time_and_keeps_late_items_on_their_day(publish):
    agenda = [
        item("unscheduled"),
        item("next morning", "2030-05-15T09:00", room="B"),
        item("after midnight", "2030-05-15T00:30", day="2030-05-14", room="Saal Süd", speakers=[7]),
        item("in UTC", "2030-05-14T08:00Z", room="Saal Süd"),
    ]
    catalogue = publish({"agenda": agenda, "speakers": [{"id": 7, "name": "Zoë Example"}]})

    def ids(**filters):
        return [each.id for each in catalogue.agenda(**filters).items]

    assert ids() == ["in UTC", "after midnight", "next morning", "unscheduled"]
    assert catalogue.agenda().items[0].start.isoformat() == "2030-05-14T10:00:00+02:00"
    assert ids(day="2030-05-14") == ids(room="saal sud", event="Conf") == ["in UTC", "after midnight"]
    assert ids(speaker="zoe example", day="2030-05-14") == ["after midnight"]
    assert catalogue.speakers().items[0].items == ["after midnight"]


def test_pages_have_a_total_and_an_offset_for_a_cursor(publish):
    catalogue = publish({"agenda": [item(f"talk {number}") for number in range(5)]})

    for lookup in (catalogue.agenda, lambda **page: catalogue.search("talk", **page)):
        pages = [lookup(limit=2, cursor=cursor) for cursor in (None, "2", 4, "9")]
        assert [(len(page.items), page.next, page.total) for page in pages] == [
            (2, "2", 5),
            (2, "4", 5),
            (1, None, 5),
            (0, None, 5),
        ]
        assert len({each.id for page in pages for each in page.items}) == 5
    with pytest.raises(Invalid):
        catalogue.agenda(cursor="-1")


def test_each_record_cites_its_own_source_or_else_its_events(publish):
    sources = [{"id": "site", "title": "The site"}, {"id": "mail", "title": "A newsletter"}]
    catalogue = publish({"source": "site", "agenda": [item("a"), item("b", source="mail")]}, sources=sources)

    assert [each.source.title for each in catalogue.agenda().items] == ["The site", "A newsletter"]


def test_an_alias_finds_an_event_or_its_organiser_and_changes_no_title(publish):
    catalogue = publish(
        {
            "title": "Days of Data",
            "aliases": ["DoD"],
            "organiser": {"name": "Data Guild", "aliases": ["The Wranglers"]},
        },
        {"id": "other", "agenda": [item("DoD DoD and the Wranglers' DoD")]},
    )

    for name in ("dod", "the wranglers"):
        assert catalogue.search(name).items[0].title == "Days of Data"
    assert catalogue.event("DOD").title == "Days of Data"
    with pytest.raises(NotFound, match="Did you mean 'other'"):
        catalogue.event("othre")


@pytest.mark.parametrize("query", ["C++", '"unclosed', "a AND", "-", "🎉", "the of", "\x00", "\ud800"])
def test_any_query_is_plain_text(sqlite_world, query):
    for lookup in (
        sqlite_world.catalogue.search,
        sqlite_world.catalogue.ask,
        lambda q: sqlite_world.catalogue.plan([q]),
    ):
        if query == "\ud800":
            with pytest.raises(Invalid):
                lookup(query)
        else:
            assert lookup(query).invented


def test_a_plan_marks_clashes_leaves_out_what_is_cancelled_and_promises_no_seat(publish):
    agenda = [
        item("rust late", "2030-05-14T23:30", "2030-05-15T00:30"),
        item("python early", "2030-05-15T00:15", "2030-05-15T01:00"),
        item("rust after", "2030-05-15T01:00", "2030-05-15T02:00"),
        item("rust called off", "2030-05-15T01:00", cancelled=True),
        item("lunch", "2030-05-15T01:00"),
    ]
    plan = publish({"agenda": agenda}).plan(["rust", "python", "cobol"])

    assert {each.id: each.clashes for each in plan.items} == {
        "rust late": ["python early"],
        "python early": ["rust late"],
        "rust after": [],
    }
    assert plan.unmatched == ["cobol"]
    assert "no seat" in plan.notice


def test_another_parser_reads_a_plans_calendar_back_across_a_change_of_the_clocks(publish):
    title = "Night; shift, \\ «Ünïcode» 🌙 " * 6 + "END:VEVENT"
    summary = "one\r\nEND:VEVENT\r\nBEGIN:VEVENT\rSUMMARY:forged\u2028two"
    night = item("n", "2030-10-27T02:30+02:00", "2030-10-27T02:30+01:00", title=title, summary=summary, room="A,B")
    plan = publish({"start": "2030-10-26", "end": "2030-10-27", "agenda": [night]}).plan(["night"], calendar=True)

    (read,) = vobject.readOne(plan.calendar).vevent_list

    assert (read.summary.value, read.location.value) == (title, "A,B")
    assert (read.dtend.value - read.dtstart.value).total_seconds() == 3600
    assert read.dtstart.value.timestamp() == plan.items[0].start.timestamp()
    assert "SUMMARY:forged\ntwo" in read.description.value
    assert max(len(line.encode()) for line in plan.calendar.split("\r\n")) <= 75


@pytest.mark.parametrize(
    ("question", "expected", "cited"),
    [
        ("When is Example Conf?", "from 14 to 15 May 2030", "example-conf-2030"),
        ("when's the retreat", "in October 2030 (exact dates not yet published)", "example-retreat"),
        ("Where is the next event?", "1 Sample Street", "example-conf-2030"),
        ("How much is ExConf?", "now costs 190 EUR until 1 March 2030", "example-conf-2030/ticket/early"),
        ("Tickets for the winter school?", "is cancelled", "example-winter-school"),
        ("When does the CFP for ExConf close?", "is open (until 1 February", "example-conf-2030/call/cfp"),
        ("What's on at ExConf on Wednesday?", "Erasing data", "example-conf-2030/item/erasure"),
        ("Which room is the prompt injection talk in?", "in Main hall", "example-conf-2030/item/injection"),
        ("Where can I watch the 2026 meetup?", "video.example.org", "example-meetup-2026/recording/ranking"),
    ],
)
def test_ask_answers_common_questions_and_cites_the_record(sqlite_world, at, question, expected, cited):
    at("2029-01-01T00:00Z")
    reply = sqlite_world.catalogue.ask(question)

    assert expected in reply.answer.splitlines()[0]
    assert (reply.citations[0].source, reply.understood) == (cited, True)


def test_ask_asks_which_event_when_that_is_unclear(publish):
    catalogue = publish(
        {"id": "a", "title": "Conf 2030"}, {"id": "b", "title": "Conf 2029", "start": "2029-05", "end": None}
    )

    for question in ("Where is the venue?", "When is Conf?"):
        unclear = catalogue.ask(question)
        assert (sorted(unclear.choices), unclear.citations) == (["a", "b"], [])
    assert catalogue.ask("When is Conf 2029?").citations[0].source == "b"
    assert catalogue.ask("When is it?", event="a").citations[0].source == "a"
    assert catalogue.ask("Is there a crèche?").answer == "The catalogue does not say."


def test_ask_finds_a_talk_by_words_with_accents_and_says_when_none_matches(publish):
    catalogue = publish({"agenda": [item("Größere Überwachung", "2030-05-14T09:00")]})

    assert catalogue.ask("When is Größere Überwachung?").citations[0].source == "conf/item/Größere Überwachung"
    assert catalogue.ask("When is the karaoke?").answer.startswith("No agenda item matches that.")


def test_only_the_projects_own_catalogue_is_citable(sqlite_world, publish):
    assert sqlite_world.services.extension(Events).snapshots.citable() == ()

    publish({"agenda": [item("a", "2030-05-14T09:00", title="Opening", url="https://example.org/a")]})

    event, talk = sqlite_world.services.extension(Events).snapshots.citable()
    assert (event.id, event.locator) == ("conf", "https://example.org/")
    assert (talk.id, talk.title, talk.locator) == ("conf/item/a", "Opening", "https://example.org/a")
    assert "14 May 2030, 09:00 +02:00" in talk.text


@pytest.mark.parametrize(
    ("event", "fault"),
    [
        ({"timezone": "Vienna"}, "events 'conf' 'Conf': timezone: 'Vienna' is not a time zone"),
        ({"start": "14/05/2030"}, "start: '14/05/2030' is not a date"),
        ({"end": "2030-05-13"}, "end is before start"),
        ({"url": "javascript:alert(1)"}, "url: it must be an http"),
        ({"source": "nowhere"}, "cites the source 'nowhere'"),
        ({"agenda": [item("a"), item("b", "noon")]}, "agenda 'b': start: 'noon' is not a time"),
        ({"agenda": [item("a", "2030-03-31T02:30")]}, "2030-03-31 02:30 does not exist in Europe/Vienna"),
        ({"agenda": [item("a", "2030-10-27T02:30")]}, "2030-10-27 02:30 happens twice"),
        ({"agenda": [item("a", "2030-05-14T10:00", "2030-05-14T09:00")]}, "end is before start"),
        ({"agenda": [item("a"), item("a")]}, "2 records in agenda have the id 'a'"),
        ({"agenda": [item("a", speakers=["x"])]}, "names the speaker 'x'"),
        ({"agenda": [item("a", rom="A")]}, "agenda 'a': rom: it is not a known field"),
        ({"tickets": [ticket("a", 1), ticket("b", 2, starts_at="2030-01-01")]}, "two prices at one time"),
    ],
)
def test_a_faulty_snapshot_is_refused_with_the_record_and_the_cause(publish, event, fault):
    with pytest.raises(Invalid) as refusal:
        publish(event).events()

    assert fault in refusal.value.message
    assert publish({}).events().total == 1


def test_the_lookup_engine_cites_the_catalogue_beside_documents(sqlite_world, publish):
    assert sqlite_world.ask("When is Example Conf?").citations == []
    publish({"title": "Data Days"})
    sqlite_world.write("travel.md", "Staff who attend Data Days travel by train.")
    sqlite_world.knowledge.add(["travel.md"])

    both = sqlite_world.ask("When is Data Days?")

    assert [(each.kind, each.source) for each in both.citations] == [("knowledge", "travel.md"), ("catalogue", "conf")]
    assert "from 14 to 15 May 2030. [2]" in both.answer
    assert sqlite_world.ask("When is my leave due?").citations == []
    sqlite_world.write("catalogue.json", "{")
    assert "catalogue.json is not valid JSON" in sqlite_world.ask("When is Data Days?").warning


def test_lookups_need_no_extra(sqlite_world):
    hide = "sys.modules.update(dict.fromkeys(['tree_sitter', 'jinja2', 'starlette', 'mcp', 'psycopg']))"
    sqlite_world.write("site.ts", "export const events = [];")

    planned = sqlite_world.process("catalogue", "plan", "audit", "--calendar", before=hide)
    refused = sqlite_world.process("catalogue", "import", "site.ts", before=hide)

    assert planned.text.count("BEGIN:VEVENT") == 2
    assert "pip install 'counterfoil[typescript]'" in refused.stderr

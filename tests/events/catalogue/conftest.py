import json
from datetime import datetime

import pytest


@pytest.fixture
def publish(sqlite_world):
    """Writes a catalogue of the events given, each a change to one plain event, and returns its lookups."""
    sqlite_world.stop_the_clock()

    def publish(*events, **snapshot):
        plain = {"id": "conf", "title": "Conf", "start": "2030-05-14", "end": "2030-05-15", "timezone": "Europe/Vienna"}
        written = {
            "published_at": "2030-01-01T00:00:00Z",
            "sources": [{"id": "site", "title": "The site", "url": "https://example.org/"}],
            "events": [plain | event for event in events],
        }
        sqlite_world.write("catalogue.json", json.dumps(written | snapshot).encode())
        return sqlite_world.catalogue

    return publish


@pytest.fixture
def at(sqlite_world, publish):
    return lambda moment: sqlite_world.clock.set(datetime.fromisoformat(moment))

import json
from datetime import datetime

import pytest

TERMS = '[intake]\nprivacy_notice = "Only the committee reads it."\nretention = "90d"\n'


def open_desk(world):
    """Intake on, a call that closes in an hour, and two participants."""

    def publish(**call):
        calls = [{"id": "cfp", "title": "The call", "closes_at": "2130-02-01T01:00"} | call]
        event = {"id": "conf", "title": "Conf", "start": "2130-05-14", "timezone": "UTC", "calls": calls}
        snapshot = {"published_at": "2130-01-01T00:00Z", "sources": [{"id": "s", "title": "S"}], "events": [event]}
        world.write("catalogue.json", json.dumps(snapshot))

    world.stop_the_clock().set(datetime.fromisoformat("2130-02-01T00:00Z"))
    world.publish = publish
    world.configure = lambda more="", terms=TERMS: world.write("counterfoil.toml", terms + more)
    world.publish()
    world.configure()
    world.secrets = {name: world.tokens.create(name, participant=True, ttl="999d").token for name in ("ada", "ben")}
    world.ada, world.ben = (world.as_token(token).proposals for token in world.secrets.values())
    return world


@pytest.fixture
def desk(world):
    return open_desk(world)


@pytest.fixture
def sqlite_desk(sqlite_world):
    return open_desk(sqlite_world)

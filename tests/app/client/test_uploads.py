"""`knowledge add` and `knowledge import` with --url leave the server as the same command would have left it locally."""

import json

import pytest

from counterfoil.app.client import uploads
from tests.support.serving import serving, token_of
from tests.support.world import World

LINES = [
    {"_id": "report.pdf", "title": "Report", "text": "# Plain text, whatever its id ends in."},
    {"_id": "pay", "text": "Pay is monthly.", "allow": ["group:finance"], "sequence": 2},
    {"_id": "pay", "text": "Pay was weekly.", "sequence": 1},
    {"_id": "pay", "text": "Pay is daily.", "sequence": 2},
    {"_id": "gone", "text": "Soon removed."},
    {"_id": "gone", "removed": True},
    {"_id": "nobody", "text": "For no known user.", "allow": ["user:nobody"]},
    {"_id": "textless"},
]


@pytest.fixture
def laptop(tmp_path):
    """A folder of files on the caller's machine."""
    (tmp_path / "laptop").mkdir()
    world = World((tmp_path / "laptop").resolve(), None)
    world.write("handbook/leave.md", "# Leave\n\nEveryone has 25 days.")
    world.write("handbook/deep/café.txt", "Lunch is at noon.".encode("utf-16"))
    world.write("handbook/broken.pdf", "Not a PDF.")
    world.write("handbook/logo.png", "Not a document.")
    world.write("corpus.jsonl", "\n".join(map(json.dumps, LINES)))
    yield world
    world.close()


def documents(world):
    ann = world.as_user("ann").knowledge
    shown = [ann.show(each.document) for each in ann.list().items]
    return {each.document: (each.collection, each.title, each.allow, each.items) for each in shown}


def summary(ran):
    return ran.status, ran.json | {"skipped": sorted((each["source"], each["code"]) for each in ran.json["skipped"])}


@pytest.mark.parametrize("command", ["add handbook --collection hr", "import corpus.jsonl"])
def test_the_files_are_read_here_and_stored_there(sqlite_world, laptop, monkeypatch, command):
    monkeypatch.setenv("COUNTERFOIL_TOKEN", token_of(sqlite_world, "ann", role="editor"))
    words = ["knowledge", *command.split(), "--allow", "everyone", "--json"]

    with serving(sqlite_world) as served:
        remote = laptop.cli(*words, "--url", served.url)

    assert not (laptop.root / ".counterfoil").exists()
    laptop.users.add("ann", role="editor")
    assert summary(remote) == summary(laptop.cli(*words, "--as", "ann"))
    assert remote.json["added"] >= 2
    assert documents(sqlite_world) == documents(laptop)


def test_a_file_over_the_servers_limit_is_skipped_and_its_rate_limit_is_waited_for(sqlite_world, laptop, monkeypatch):
    sqlite_world.write("counterfoil.toml", "[server]\nmax_body_bytes = 65536\nwrites_per_minute = 1")
    laptop.write("handbook/deep/big.txt", "word " * 400_000)
    monkeypatch.setenv("COUNTERFOIL_TOKEN", token_of(sqlite_world, "ann"))

    with serving(sqlite_world) as served:
        waits = []

        def sleep(seconds):
            waits.append(seconds)
            served.dispatcher._rate._times.clear()

        monkeypatch.setattr(uploads, "sleep", sleep)
        ran = laptop.cli("knowledge", "add", "handbook/deep", "handbook/leave.md", "--url", served.url, "--json")

    assert (ran.json["added"], [each["code"] for each in ran.json["skipped"]]) == (2, ["body_too_large"])
    assert len(waits) == 1


def test_a_removal_never_reaches_another_users_document_and_a_refusal_of_everything_comes_once(
    sqlite_world, laptop, monkeypatch
):
    member = token_of(sqlite_world, "bob")
    sqlite_world.as_user("bob").knowledge.upload("gone", text="Bob's.", collection="hr", allow=["user:operator"])
    laptop.write("removal.jsonl", '{"_id": "gone", "removed": true}')

    with serving(sqlite_world) as served:

        def remotely(token, command):
            monkeypatch.setenv("COUNTERFOIL_TOKEN", token)
            return laptop.cli("knowledge", *command.split(), "--url", served.url, "--json").json

        assert remotely(token_of(sqlite_world, "operator"), "import removal.jsonl --collection hr")["removed"] == 0
        assert remotely(member, "import corpus.jsonl --allow everyone")["error"]["code"] == "role_not_allowed"
        assert remotely(member, "add handbook --prune")["error"]["code"] == "invalid_request"

    assert not sqlite_world.knowledge.show("gone").removed

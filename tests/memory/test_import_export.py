import itertools
import json

import pytest

from counterfoil import Forbidden
from counterfoil.memory import import_export
from tests.support.forking import killed_at
from tests.support.knowledge import lines
from tests.support.memory import fact, recalled, texts

OF_ONE_STORE = {"id", "stored_at", "superseded_by"}


def exported(client):
    return [{name: line[name] for name in line.keys() - OF_ONE_STORE} for line in client.memory.export().items]


def test_an_export_reads_back_as_the_same_records_and_adds_nothing_twice(world):
    world.users.add("ann")
    ann = world.as_user("ann")
    fact(world, "Acme", valid_from="2019-01-01")
    world.memory.resolve(fact(world, "Globex", valid_from="2023-01-01").id, reason="Changed jobs.")
    fact(world, "Acme", valid_from="2019-01-01")
    for _ in range(2):
        world.memory.add("Yes.\r\nÜnï 🙂\u2028", kind="episodic", thread="t", speaker="user")
        world.memory.add("A draft", kind="working", scope="agent", agent="a:b", importance=0.9, verification="verified")
    world.memory.add(name="refund", steps=[{"tool": "look_up", "arguments": {"order": 1}}], source="wiki")
    path = world.write("out.jsonl", world.cli("memory", "export").stdout)

    outcomes = [client.memory.import_(path) for client in (ann, ann, world)]

    assert [(each.added, each.unchanged, each.skipped, each.warnings) for each in outcomes] == [
        (7, 0, [], []),
        (0, 7, [], []),
        (0, 7, [], []),
    ]
    assert exported(ann) == exported(world)
    assert recalled(ann, "employer", as_of="2020-01-01") == recalled(world, "employer", as_of="2020-01-01")


def test_an_import_names_each_bad_line_and_keeps_the_rest(sqlite_world):
    good = '{"text": "ok", "thread": "t"}'
    bad = ["{broken", "[1]", '{"speaker": "x"}', '{"text": "x", "Owner": "bob"}', '{"text": "x", "at": "1/2/2024"}']
    sqlite_world.write("in.jsonl", "\n".join([good, *bad, json.dumps({"text": "x" * 70_000}), good]))

    first, again = (sqlite_world.cli("memory", "import", "in.jsonl", "--json") for _ in range(2))

    assert (first.status, first.json["added"], again.json["added"]) == (1, 2, 0)
    assert [each["source"] for each in first.json["skipped"]] == [f"in.jsonl, line {n}" for n in range(2, 8)]
    assert texts(sqlite_world) == ["ok", "ok"]


def test_a_file_as_other_tools_write_it_reads_like_a_clean_one(sqlite_world):
    line = {
        "id": 7,
        "Role": "user",
        "content": "Café",
        "timestamp": "8 May 2023 13:56",
        "thread": 1,
        "mood": "",
        "x": 1,
    }
    sqlite_world.write("in.jsonl", f"\r\n{json.dumps(line, ensure_ascii=False)}\r\n\r\n".encode("utf-16"))

    result = sqlite_world.memory.import_("in.jsonl")

    (memory,) = sqlite_world.memory.list().items
    assert (memory.kind, memory.source, memory.speaker, memory.text, memory.thread) == (
        "episodic",
        "7",
        "user",
        "Café",
        "1",
    )
    assert memory.at.isoformat() == "2023-05-08T13:56:00+00:00"
    assert result.warnings == ["These fields were not kept: x."]


def test_a_repeat_within_a_file_is_counted_once_however_often_the_file_is_imported(sqlite_world):
    path = lines(sqlite_world, [{"text": "I like tea.", "kind": "semantic"}] * 3)

    for _ in range(2):
        sqlite_world.memory.import_(path)

    assert [memory.seen for memory in sqlite_world.memory.list().items] == [3]


def test_a_token_cannot_make_an_export_write_a_file(sqlite_world):
    with pytest.raises(Forbidden):
        sqlite_world.as_token(sqlite_world.tokens.create("operator").token).memory.export(out=sqlite_world.root / "x")


def test_an_import_killed_at_any_commit_is_finished_by_running_it_again(world):
    count = import_export._BATCH_LINES + 5
    path = str(lines(world, ({"text": f"turn{number % 1000}", "thread": "t"} for number in range(count))))

    for boundary in itertools.count(1):
        user = world.as_user(world.users.add(f"user{boundary}").name)
        if not killed_at(boundary, world.root, "memory.import", {"file": path}, user=f"user{boundary}"):
            break
        again = user.memory.import_(path)
        assert (again.added, again.unchanged) in ((count, 0), (5, count - 5), (0, count))
        assert [hit.text for hit in user.memory.recall("turn3").items if "words" in hit.explain] == ["turn3"] * 3

    assert boundary == 5


def test_an_add_that_is_killed_is_whole_or_absent(world):
    world.memory.add("first note")

    for boundary in (1, 2):
        assert killed_at(boundary, world.root, "memory.add", {"text": f"note {boundary}"})

    assert sorted(recalled(world, "note")) == sorted(texts(world)) == ["first note", "note 2"]

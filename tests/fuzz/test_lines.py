"""Imports of JSON Lines, and labelled sets."""

import json
import math
import re

from hypothesis import given
from hypothesis import strategies as st

from counterfoil.evals.datasets import labelled_sets
from counterfoil.kernel.jsontext import encode
from counterfoil.memory.dates import parse_time
from counterfoil.project.folder import Folder
from tests.fuzz.damage import cases, damaged_json, damaged_text, no_hang, outcome, saved

DOCUMENTS = [
    {"_id": "leave", "title": "Leave", "text": "Everyone has 25 days.", "allow": ["group:staff"], "sequence": 7},
    {"id": 2, "text": "Park behind the warehouse."},
    {"_id": "old", "removed": True, "sequence": 8},
]
MEMORIES = [
    {"_id": "D1:3", "text": "I went there.", "speaker": "Ann", "at": "8 May 2023 13:56", "thread": "t1", "seen": 2},
    {"subject": "me", "predicate": "employer", "value": "Acme", "valid_from": "2020-01-01", "valid_to": 1700000000},
    {"name": "tea", "steps": [{"boil": 1}], "scope": "agent", "agent": "a", "importance": 0.9, "ttl": "7d"},
    {
        "text": "Was so.",
        "kind": "working",
        "resolved_at": "2024-01-01",
        "superseded_from": "2024-01-01",
        "reason": "No.",
    },
]
TIMES = ["2023-05-28T15:56+02:00", "Sun, 28 May 2023 09:56 -0400 (EDT)", "5/28/2023 1:56 PM GMT+2", "1700000000.5"]


def files(records):
    whole = "".join(json.dumps(each) + "\n" for each in records)
    return damaged_json(records).map(lambda each: b"\n".join(map(encode, each))) | damaged_text(whole).map(saved)


def lines_in(data):
    return sum(bool(line.lstrip("\ufeff").strip()) for line in data.decode().replace("\r", "\n").split("\n"))


@cases(5)
@given(data=files(DOCUMENTS))
def test_every_line_of_documents_is_accounted_for(world, data):
    world.write("in.jsonl", data)
    if done := outcome(world.knowledge.import_, "in.jsonl"):
        counted = done.added + done.updated + done.unchanged + done.stale + done.removed + len(done.skipped)
        assert done.warnings or counted == lines_in(data)
        assert done.model_dump_json()
        assert world.knowledge.search("leave warehouse").model_dump_json()


@cases(5)
@given(data=files(MEMORIES))
def test_every_line_of_memories_is_accounted_for(world, data):
    world.write("in.jsonl", data)
    if done := outcome(world.memory.import_, "in.jsonl"):
        assert len(done.skipped) == 1000 or done.added + done.unchanged + len(done.skipped) == lines_in(data)
        assert done.model_dump_json()
        assert world.memory.recall("Where did Ann go in May 2023? employer tea", agent="a").model_dump_json()


@cases(40)
@given(written=damaged_text(*TIMES, more=["am", "Z", "T", "UTC", "h", "May", "nan", "inf", "+99"]))
def test_a_time_has_an_offset_or_is_refused_with_an_example(written):
    try:
        with no_hang():
            said = parse_time(written).isoformat()
    except ValueError as refusal:
        said = str(refusal)
    assert re.fullmatch(r"[\d-]{10}T[\d:.]+[+-][\d:.]+", said) or said.endswith("2024-03-08T14:30:00+01:00")


@cases(10)
@given(
    queries=files([{"_id": "q1", "text": "leave"}, {"_id": 2, "text": "parking"}]),
    labels=damaged_text("query-id\tcorpus-id\tscore\nq1\tleave\t1\n2\t0\t2\t2\n", more=["nan", "inf"]),
    which=st.booleans(),
)
def test_a_labelled_set_has_finite_grades_or_is_refused(sqlite_world, queries, labels, which):
    sqlite_world.write("set/corpus.jsonl", "")
    sqlite_world.write("set/queries.jsonl", queries if which else b'{"_id":"q1","text":"a"}\n{"_id":2,"text":"b"}')
    sqlite_world.write("set/qrels/test.tsv", b"q1\tleave\t1" if which else saved(labels))
    for labelled in outcome(labelled_sets, Folder.find(sqlite_world.root), ["set"]) or ():
        assert all(math.isfinite(grade) for each in labelled.questions for grade in each.relevant.values())

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from sqlalchemy import func, select

from counterfoil import Conflict, Invalid, NotFound, Unauthenticated
from counterfoil.app.dispatch import dispatch
from counterfoil.kernel.caller import Anonymous
from counterfoil.memory.contract import MAX_RECORD_BYTES, RECALL
from counterfoil.memory.dates import parse_time
from counterfoil.memory.tables import memories
from counterfoil.memory.writer import delete_expired
from tests.support.memory import fact, recalled, texts


def test_two_users_with_the_same_subject_and_key_each_see_only_their_own(world):
    world.users.add("ann")
    world.users.add("bob")
    ann, bob = world.as_user("ann"), world.as_user("bob")
    hers = fact(ann, "Acme")
    alone = ann.memory.recall("employer").items[0].explain["words"]

    assert fact(bob, "Globex").conflicts == []
    assert not fact(bob, "Acme").repeated
    assert [(hit.id, hit.conflicts, hit.explain["words"]) for hit in ann.memory.recall("employer").items] == [
        (hers.id, [], alone)
    ]
    assert texts(world) == []
    for attempt in (bob.memory.show, bob.memory.forget, world.memory.show, world.memory.forget):
        with pytest.raises(NotFound):
            attempt(hers.id)


def test_an_anonymous_caller_has_no_memory(sqlite_world):
    with pytest.raises(Unauthenticated):
        dispatch(sqlite_world.services, Anonymous(), RECALL, {"query": "anything"})


def test_a_repeat_is_counted_and_raises_no_trust(world):
    first = world.memory.add("I prefer tea.", importance=0.2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: world.memory.add("i  PREFER tea.", verification="verified", importance=1), range(4)))

    (only,) = world.memory.list().items
    assert (only.id, only.seen, only.verification, only.importance) == (first.id, 5, "unverified", 0.2)


def test_the_same_words_at_two_points_of_a_conversation_are_two_turns(sqlite_world):
    said = [sqlite_world.memory.add("Yes.", kind="episodic", thread="t") for _ in range(2)]
    dated = [sqlite_world.memory.add("No.", kind="episodic", thread="t", at="2024-03-08 10:00") for _ in range(2)]

    assert [each.repeated for each in (*said, *dated)] == [False, False, False, True]


def test_each_kind_is_kept_for_its_own_time_from_when_it_was_stored(world):
    clock = world.stop_the_clock()
    for kind in ("working", "episodic", "semantic"):
        world.memory.add(f"note {kind}", kind=kind, at="2001-01-01")
    world.memory.add(name="note procedural", steps=[{"tool": "look_up"}])
    left = []

    for wait in ("59m", "1m", "89d", "23h", "9000d"):
        clock.advance(wait)
        left.append(len(recalled(world, "note")))
        assert len(texts(world)) == left[-1]

    assert left == [4, 3, 3, 2, 2]
    assert not world.memory.add("note working", kind="working").repeated
    assert delete_expired(world.services.store) == 1
    with world.tx() as tx:
        assert tx.execute(select(func.count()).select_from(memories)).scalar() == 3


def test_retention_can_be_set_for_a_kind_or_for_one_record(sqlite_world):
    clock = sqlite_world.stop_the_clock()
    sqlite_world.write("counterfoil.toml", '[retention]\nepisodic = "forever"\nsemantic = "1d"')
    sqlite_world.memory.add("note one", kind="episodic")
    sqlite_world.memory.add("note two")
    sqlite_world.memory.add("note three", ttl="200d")

    clock.advance("100d")

    assert sorted(recalled(sqlite_world, "note")) == ["note one", "note three"]


def test_working_memory_is_capped_for_each_scope_and_the_least_important_goes_first(world):
    world.write("counterfoil.toml", "[memory]\nworking_limit = 2")

    def add(text, importance, thread="a"):
        return world.memory.add(text, kind="working", importance=importance, scope="thread", thread=thread)

    add("note vital", 0.9)
    minor = add("note minor", 0.1)
    add("note elsewhere", 0, thread="b")

    assert add("note useful", 0.5).evicted == [minor.id]
    add("note as useful, and newer", 0.5)
    assert sorted(recalled(world, "note", thread="a")) == ["note as useful, and newer", "note vital"]
    assert recalled(world, "note", thread="b") == ["note elsewhere"]


def test_a_second_employer_is_kept_and_flagged_until_one_is_chosen(world):
    clock = world.stop_the_clock()
    acme = fact(world, "Acme")
    clock.advance("100d")
    globex = world.memory.add("I joined Globex.", subject="Me", predicate="Employer", value="Globex")

    assert globex.conflicts == [acme.id]
    flags = {hit.id: hit.conflicts for hit in world.memory.recall("employer").items}
    assert flags == {acme.id: [globex.id], globex.id: [acme.id]}
    assert [[each.id for each in group.facts] for group in world.memory.conflicts().items] == [[acme.id, globex.id]]

    world.memory.resolve(globex.id, reason="Changed jobs.")

    assert [(hit.id, hit.conflicts) for hit in world.memory.recall("employer").items] == [(globex.id, [])]
    assert world.memory.conflicts().items == []
    assert recalled(world, "employer", as_of="1 February 2030") == [acme.text]
    assert recalled(world, "employer", as_of="2029-12-31") == []
    history = world.memory.show(acme.id)
    assert (history.superseded_by, history.reason) == (globex.id, "Changed jobs.")
    with pytest.raises(Conflict, match="Nothing contradicts"):
        world.memory.resolve(acme.id, reason="No, this one.")
    assert fact(world, "Acme").conflicts == [globex.id]


def test_a_loser_stays_true_outside_the_winners_period(sqlite_world):
    fact(sqlite_world, "Acme", valid_from="2010-01-01")
    gap = fact(sqlite_world, "Globex", valid_from="2015-01-01", valid_to="2016-01-01")

    sqlite_world.memory.resolve(gap.id, reason="A year away.")

    dates = ("2014-12-31", "2015-01-01", "2016-01-01", None)
    assert [[hit.value for hit in sqlite_world.memory.recall("employer", as_of=date).items] for date in dates] == [
        ["Acme"],
        ["Globex"],
        ["Acme"],
        ["Acme"],
    ]


def test_another_value_is_no_conflict_for_a_many_valued_predicate_or_a_later_period(sqlite_world):
    fact(sqlite_world, "tea", "likes")
    fact(sqlite_world, "golf", "likes")
    fact(sqlite_world, "Rex", "pet", many=True)
    fact(sqlite_world, "Tom", "pet", many=True)
    fact(sqlite_world, "Acme", valid_to="2020-06-01")
    fact(sqlite_world, "Globex", valid_from="2020-06-01")

    assert sqlite_world.memory.conflicts().items == []
    assert recalled(sqlite_world, "employer") == ["me employer Globex"]
    assert recalled(sqlite_world, "employer", as_of="2019-01-01") == ["me employer Acme"]


def test_lists_are_read_a_page_at_a_time(sqlite_world):
    for predicate in "abc":
        fact(sqlite_world, "1", predicate)
        fact(sqlite_world, "2", predicate)

    first, disputes = sqlite_world.memory.list(limit=4), sqlite_world.memory.conflicts(limit=2)

    assert [each.text for each in first.items + sqlite_world.memory.list(cursor=first.next).items] == texts(
        sqlite_world
    )
    assert [each.predicate for each in disputes.items + sqlite_world.memory.conflicts(cursor=disputes.next).items] == [
        "c",
        "b",
        "a",
    ]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"text": "x", "owner": "bob"}, "no field owner"),
        ({"text": "é" * (MAX_RECORD_BYTES // 2 + 1)}, "65,536 at most"),
        ({"text": " \n"}, "blank"),
        ({"text": "a\0b"}, "NUL"),
        ({}, "needs a text"),
        ({"text": "x", "subject": "me"}, "all three"),
        ({"text": "x", "kind": "working", "valid_to": "2020-01-01"}, "only a semantic"),
        ({"text": "x", "valid_from": "2021-01-01", "valid_to": "2020-01-01"}, "later than"),
        ({"text": "x", "at": "01/02/2024"}, "more than one way"),
        ({"text": "x", "scope": "thread"}, "--thread"),
        ({"text": "x", "importance": float("nan")}, "importance"),
    ],
)
def test_a_bad_record_is_refused_with_its_cause(sqlite_world, fields, complaint):
    with pytest.raises(Invalid, match=complaint):
        sqlite_world.call("memory.add", **fields)


@pytest.mark.parametrize(
    "written",
    [
        "2023-05-28T13:56:00Z",
        "2023-05-28 15:56+02:00",
        "2023-05-28 13:56:00 UTC",
        "2023/05/28 (Sun) 13:56",
        "28/05/2023 13:56",
        "5/28/2023 1:56 PM",
        "28.05.2023 13:56",
        "1:56 pm on 28 May, 2023",
        "May 28th, 2023 at 1:56pm",
        "Sun, 28 May 2023 09:56:00 -0400",
        "Sun May 28 2023 15:56:00 GMT+0200 (Central European Summer Time)",
        1685282160,
        "1685282160000",
    ],
)
def test_a_time_is_read_as_people_write_it(written):
    assert parse_time(written) == datetime(2023, 5, 28, 13, 56, tzinfo=UTC)


@pytest.mark.parametrize("written", ["2023/05/08", "2023.5.8", "20230508", "8 May 2023", "08-May-2023"])
def test_a_day_and_a_month_that_can_be_told_apart_are(written):
    assert parse_time(written) == datetime(2023, 5, 8, tzinfo=UTC)


@pytest.mark.parametrize(
    "written",
    [
        "05/08/2023",
        "13/05/23",
        "May 2023",
        "8 May",
        "2023",
        "2023-05-08 10:00 CST",
        "2023-02-30",
        "soon",
        "",
        True,
        45054,
        "0001-01-01T00:00+05:00",
    ],
)
def test_a_time_that_is_ambiguous_or_incomplete_is_refused(written):
    with pytest.raises(ValueError, match="write it as"):
        parse_time(written)


def test_the_largest_record_is_kept_under_the_longest_names_and_no_larger_one(world):
    name = "".join(chr(0x20000 + number * 7919 % 40_000) for number in range(1000))  # It does not compress.
    labels = {"scope": "thread", "thread": name[:255], "speaker": name, "source": name}

    assert world.memory.add("tea ".ljust(65_536, "x"), **labels).within == name[:255]
    assert len(world.memory.recall("tea", thread=name[:255]).items) == 1
    with pytest.raises(Invalid, match="65,536 at most"):
        world.memory.add("x" * 65_537)
    with pytest.raises(Invalid, match="255 characters at most"):
        world.memory.add("tea", scope="thread", thread=name[:256])

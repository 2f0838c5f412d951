import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil.memory.embedding_backfill import embed_pending
from tests.support.knowledge import embedding_endpoint, lines
from tests.support.memory import recalled


def converse(world, *turns, thread="t", at="2024-03-08"):
    said = [dict(zip(("speaker", "text"), turn.split(": ", 1), strict=True), thread=thread, at=at) for turn in turns]
    assert world.memory.import_(lines(world, said)).added == len(turns)


def test_an_answer_is_found_by_the_question_before_it_and_explains_its_score(sqlite_world):
    converse(
        sqlite_world, "Ann: Hello.", "Bob: Hi.", "Ann: Which instrument do you play?", "Bob: The oboe, since school."
    )
    converse(sqlite_world, "Bob: The weather is foul.", thread="other")

    hits = sqlite_world.memory.recall("What instrument does Bob play?").items

    assert hits[0].text == "The oboe, since school."
    assert {"reply", "window", "thread", "speaker"} <= hits[0].explain.keys() - {"words"}
    assert [hit.score for hit in hits] == [pytest.approx(sum(hit.explain.values()), abs=1e-3) for hit in hits]


@pytest.mark.parametrize("date", ["on 9 June 2023", "on June 9th, 2023", "in June", "on 2023-06-09", "in Jun 2023"])
def test_a_date_in_a_question_favours_what_was_said_then(sqlite_world, date):
    for month, place in enumerate(("Lisbon", "Madrid", "Naples"), 5):
        converse(sqlite_world, f"Ann: We flew to {place}.", thread=place, at=f"2023-0{month}-10")

    assert recalled(sqlite_world, f"Where did they fly {date}?")[0] == "We flew to Madrid."


def test_a_question_about_oneself_favours_ones_own_words(sqlite_world):
    converse(sqlite_world, "assistant: A green bicycle is best.", thread="a")
    converse(sqlite_world, "user: Mine is a red bicycle, a bit rusty.", thread="b")

    assert recalled(sqlite_world, "What colour is my bicycle?")[0].startswith("Mine")
    assert recalled(sqlite_world, "Which bicycle did you tell me is best?")[0].startswith("A green")


@pytest.mark.parametrize(
    ("part", "better"),
    [
        ("importance", {"importance": 0.9}),
        ("verification", {"verification": "verified"}),
        ("recency", {"at": "2029-12-31"}),
        ("scope", {"scope": "agent", "agent": "a"}),
    ],
)
def test_of_two_equal_matches_the_better_standing_wins(sqlite_world, part, better):
    sqlite_world.stop_the_clock()
    sqlite_world.memory.add("The meeting is in room one.", at="2029-01-01")
    sqlite_world.memory.add("The meeting is in room six.", **{"at": "2029-01-01"} | better)

    first, second = sqlite_world.memory.recall("meeting", agent="a").items

    assert "six" in first.text
    assert first.score - second.score == pytest.approx(first.explain[part] - second.explain.get(part, 0), abs=1e-3)


def test_what_is_out_of_scope_is_not_recalled_and_changes_no_score(sqlite_world):
    sqlite_world.stop_the_clock()
    converse(sqlite_world, "Ann: Any plans?", "Bob: A picnic by the lake.")
    alone = sqlite_world.memory.recall("picnic plans").items
    for scope in ("agent", "thread", "run"):
        sqlite_world.memory.add(
            f"picnic {scope}", kind="episodic", scope=scope, at="2024-03-07", **{"thread": "t", scope: "t"}
        )

    assert sqlite_world.memory.recall("picnic plans", agent="x", thread="x", run="x").items == alone
    for scope in ("agent", "thread", "run"):
        assert [text for text in recalled(sqlite_world, "picnic", **{scope: "t"}) if text[0] == "p"] == [
            f"picnic {scope}"
        ]


def test_one_process_sees_what_another_has_added_resolved_and_forgotten(world):
    with world.open() as other:
        first = other.memory.add(subject="car", predicate="colour", value="red")
        assert len(recalled(world, "colour")) == 1
        second = other.memory.add(subject="car", predicate="colour", value="blue")
        assert len(recalled(world, "colour")) == 2
        other.memory.resolve(first.id, reason="It is red.")
        assert recalled(world, "colour") == [first.text]
        other.memory.forget(first.id)

    assert recalled(world, "colour") == [second.text]
    assert world.memory.show(second.id).reason is None


def test_a_word_inside_unspaced_chinese_is_found(sqlite_world):
    sqlite_world.memory.add("我上个月搬到了上海并且开始学习钢琴")
    sqlite_world.memory.add("今天天气很好")

    assert recalled(sqlite_world, "钢琴") == ["我上个月搬到了上海并且开始学习钢琴"]


def test_any_query_is_plain_text(sqlite_world):
    converse(sqlite_world, "Ann: I write C++ and that is all 🙂")
    for query in ("C++", '"unclosed write', "write AND", "🙂", "and that is"):
        assert len(recalled(sqlite_world, query)) == 1
    for query in ("-", "", "\0", "\ud800", "31 February 2023 zzz"):
        assert recalled(sqlite_world, query) == []

    @settings(max_examples=40)
    @given(st.lists(st.text(max_size=8) | st.sampled_from(["may", "in", "2023", "31", "go", "Ann", "I", "when"])))
    def never_fails(words):
        assert len(recalled(sqlite_world, " ".join(words))) <= 1

    never_fails()


def test_vectors_come_later_add_meaning_and_can_be_done_without(world):
    with embedding_endpoint(world) as endpoint:
        world.memory.add("annual leave")
        world.memory.add("parking permit")
        assert endpoint.requests == []
        before = world.memory.recall("holiday")
        assert (before.items, before.vectors_pending) == ([], 2)

        assert world.memory.embed(limit=1).pending == 1
        assert embed_pending(world.services.store, world.services.indexes, world.services.embedders) == 1
        (hit,) = world.memory.recall("holiday").items
        assert (hit.text, "meaning" in hit.explain) == ("annual leave", True)

        endpoint.answer = lambda texts: 503
        fallback = world.memory.recall("parking")
    assert [hit.text for hit in fallback.items] == ["parking permit"]
    assert "Only keywords" in fallback.warning


def test_eval_scores_a_history_in_a_scratch_store(sqlite_world):
    turns = [{"_id": "a", "text": "I own a kayak."}, {"_id": "b", "text": "It rains."}, {"_id": "c", "text": "Red."}]
    lines(sqlite_world, turns, "sets/one/corpus.jsonl")
    lines(sqlite_world, [{"_id": "q", "text": "kayak colour"}], "sets/one/queries.jsonl")
    sqlite_world.write("sets/one/qrels/test.tsv", "query-id\tcorpus-id\tscore\nq\ta\t1\nq\tc\t1\n")

    assert sqlite_world.cli("eval", "memory", "sets", "--json").json["overall"]["recall_at_10"] == 0.5
    assert not (sqlite_world.root / ".counterfoil").exists()


def test_the_commands_say_what_happened_and_text_cannot_drive_the_terminal(sqlite_world):
    def said(*arguments):
        ran = sqlite_world.cli("memory", *arguments)
        assert (ran.status, "\x1b" in ran.text) == (0, False)
        return ran.text + ran.stderr

    about = ("--subject", "me", "--predicate", "city", "--value")
    assert "Remembered" in said("add", "Oslo \x1b[2J", *about, "Oslo")
    assert "contradicts" in said("add", *about, "Bergen")
    id = sqlite_world.memory.list().items[-1].id

    assert "words" in said("recall", "Oslo")
    assert "contradicted" in said("list")
    assert "Bergen" in said("conflicts")
    assert "me / city / Oslo" in said("show", id[:9])
    assert "stands" in said("resolve", id, "--reason", "Moved.")
    assert "would erase 1 memory" in said("forget", id, "--dry-run")
    assert "Verified." in said("forget", id, "--yes")

import os
import signal

import numpy as np
import pytest

from counterfoil import Invalid, Unavailable
from tests.support.knowledge import bag_of_words, embedding_endpoint, found, lines


@pytest.fixture
def endpoint(world):
    with embedding_endpoint(world) as server:
        yield server


def load(world, count):
    world.knowledge.import_(lines(world, ({"_id": number, "text": f"note {number}"} for number in range(count))))


def test_a_write_calls_no_model_and_keywords_work_until_the_backfill_has_run(world, endpoint):
    assert world.knowledge.upload(document="a", text="leave rules").needs_embedding
    world.knowledge.upload(document="b", text="parking permits")
    assert endpoint.requests == []

    assert (found(world, "leave"), found(world, "vacation")) == (["a"], [])
    assert "no vector yet: 2" in world.cli("knowledge", "search", "leave").stderr
    assert world.knowledge.embed().embedded == 2

    hits = world.knowledge.search("vacation")
    assert ([hit.document for hit in hits.items], hits.vectors_pending) == (["a"], 0)
    assert world.ask("vacation?").citations[0].source == "a"


def test_the_backfill_is_bounded_and_resumes_after_a_kill_without_repeating_itself(world, endpoint):
    endpoint.configure(more="batch_size = 4")
    load(world, 14)

    assert dict(world.knowledge.embed(limit=3)) == {"embedded": 3, "pending": 11}
    kill = "from counterfoil.kernel import crash_points; crash_points.kill_at(1, 'after_commit')"
    assert world.process("knowledge", "embed", before=kill).status == -signal.SIGKILL
    assert dict(world.knowledge.embed()) == {"embedded": 7, "pending": 0}

    assert sorted(text for texts, _ in endpoint.requests for text in texts) == sorted(f"note {n}" for n in range(14))


def test_a_document_removed_while_the_model_works_gets_no_vector(world, endpoint):
    load(world, 2)
    endpoint.answer = lambda texts: world.knowledge.remove("0") and list(map(bag_of_words, texts))

    assert world.knowledge.embed().embedded == 1


def test_vectors_of_two_models_never_mix(world, endpoint):
    load(world, 3)
    world.knowledge.embed()

    endpoint.answer = lambda texts: [bag_of_words(text, 32) for text in texts]
    assert "another size" in world.knowledge.search("note").warning
    endpoint.configure(model="other")
    hits = world.knowledge.search("note")

    assert (hits.vectors_pending, {hit.similarity for hit in hits.items}) == (3, {None})
    assert world.knowledge.embed().embedded == 3


def test_an_admin_embeds_for_everyone_and_is_told_no_count_of_what_is_hidden(world, team, endpoint):
    ed, ann, _ = team
    ed.knowledge.upload(document="a", text="leave")

    assert (ann.knowledge.embed().embedded, endpoint.requests) == (0, [])
    assert dict(world.knowledge.embed()) == {"embedded": 0, "pending": 0}
    assert found(ed, "vacation") == ["a"]


@pytest.mark.parametrize("answer", [500, 302, [], [["text"]], [[]]])
def test_a_failing_endpoint_leaves_keyword_search_working_and_says_so(sqlite_world, answer):
    with embedding_endpoint(sqlite_world) as endpoint:
        load(sqlite_world, 1)
        endpoint.answer = lambda texts: answer

        hits = sqlite_world.knowledge.search("note")
        with pytest.raises(Unavailable):
            sqlite_world.knowledge.embed()

    assert (len(hits.items), hits.warning.startswith("Only keywords")) == (1, True)


def test_a_text_that_the_model_refuses_holds_up_no_other(world, endpoint, monkeypatch):
    monkeypatch.setenv("EMBEDDING_KEY", "sesame")
    endpoint.configure(more='batch_size = 2\napi_key_env = "EMBEDDING_KEY"')
    endpoint.answer = lambda texts: 400 if "note 0" in texts else list(map(bag_of_words, texts))
    load(world, 5)

    with pytest.raises(Unavailable, match="400"):
        world.knowledge.embed()

    assert world.knowledge.search("note").vectors_pending == 1
    assert {key for _, key in endpoint.requests} == {"Bearer sesame"}


def test_a_similarity_is_the_cosine_whether_few_rows_are_scanned_or_most(sqlite_world):
    rng = np.random.default_rng(0)
    vectors = {text: rng.normal(size=384) for text in ["note", *(f"note {n}" for n in range(40))]}
    sqlite_world.users.add(name="ann")
    with embedding_endpoint(sqlite_world) as endpoint:
        endpoint.answer = lambda texts: [vectors[text].tolist() for text in texts]
        load(sqlite_world, 40)
        sqlite_world.knowledge.share("7", allow=["user:ann"])
        sqlite_world.knowledge.embed()

        every = {hit.document: hit.similarity for hit in sqlite_world.knowledge.search("note", limit=40).items}
        (only,) = sqlite_world.as_user("ann").knowledge.search("note").items

    unit = {text: vector / np.linalg.norm(vector) for text, vector in vectors.items()}
    assert every == pytest.approx({str(n): unit["note"] @ unit[f"note {n}"] for n in range(40)}, abs=5e-4)
    assert only.similarity == every["7"]


def test_with_no_model_the_backfill_says_how_to_get_one(sqlite_world):
    with pytest.raises(Invalid, match=r"\[embeddings\]"):
        sqlite_world.knowledge.embed()


def test_a_real_local_model_finds_a_passage_that_shares_no_word_with_the_query(sqlite_world):
    world = sqlite_world
    world.write("counterfoil.toml", '[embeddings]\nmodel = "Xenova/all-MiniLM-L6-v2"\nthreads = 1')
    world.knowledge.upload(document="leave", text="Employees get 25 days of paid annual leave. " * 60)
    world.knowledge.upload(document="parking", text="Cars go behind the north building.")
    try:
        world.knowledge.embed()
    except Unavailable as error:
        if os.environ.get("CI") or "could not be fetched" not in error.message:
            raise
        pytest.skip("Hugging Face cannot be reached")

    assert set(found(world, "staff vacation allowance")) == {"leave"}
    assert world.ask("Who composed the Moonlight Sonata?").citations == []

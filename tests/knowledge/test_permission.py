import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil import Forbidden, Invalid, NotFound
from counterfoil.identity.tables import users
from counterfoil.knowledge import ingestion
from tests.support.knowledge import embedding_endpoint, found, lines

WORDS = ["leave", "holiday", "policy", "salary", "refund", "假期", "2026", "the"]
texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=8).map(" ".join)
names = st.sampled_from(["a", "b", "c", "d"])
shared_steps = st.tuples(st.just("shared"), names, texts)
hidden_steps = st.tuples(st.sampled_from(["hidden", "hidden", "unshared", "removed"]), names, texts)
_tenants = itertools.count()


def all_that_is_seen(reader, queries):
    random = {"revision", "updated_at"}
    results = [reader.knowledge.list(), *(reader.knowledge.search(query=query, limit=3) for query in queries)]
    answers = [reader.ask(question=query).model_dump(exclude={"citations": {"__all__": random}}) for query in queries]
    return [result.model_dump(exclude={"items": {"__all__": random}}) for result in results] + answers


def nothing_hidden_shows(world, steps, queries, *, vectors):
    """Two tenants get the same shared documents. Only one gets the hidden ones, in between, under the same ids."""
    seen = []
    for with_hidden in (False, True):
        tenant = world.tenants.add(name=f"t{next(_tenants)}").name
        admin = world.as_user("operator", tenant=tenant)
        admin.users.add(name="reader", group=["hr"])
        reader = admin.as_user("reader")
        for kind, name, text in steps:
            if kind == "shared":
                admin.knowledge.upload(document=name, text=text, allow=["group:hr"])
            elif with_hidden:
                hidden = {"document": name, "collection": "board"}
                admin.knowledge.upload(**hidden, text=text, allow=["everyone" if kind != "hidden" else "group:HR"])
                reader.knowledge.search(query=text)  # So that the caches have held it.
                if kind == "unshared":
                    admin.knowledge.share(**hidden, private=True)
                elif kind == "removed":
                    admin.knowledge.remove(**hidden)
        before_vectors = all_that_is_seen(reader, queries)
        if vectors:
            admin.knowledge.embed()
        seen.append((before_vectors, vectors and all_that_is_seen(reader, queries)))
    assert seen[0] == seen[1]


histories = given(steps=st.lists(shared_steps | hidden_steps, min_size=4, max_size=10), queries=st.tuples(texts, texts))


@settings(max_examples=15)
@histories
def test_adding_changing_or_removing_hidden_documents_changes_nothing_that_a_reader_sees(world, steps, queries):
    nothing_hidden_shows(world, steps, queries, vectors=False)


@settings(max_examples=8)
@histories
def test_hidden_documents_change_nothing_when_there_are_vectors_either(sqlite_world, steps, queries):
    with embedding_endpoint(sqlite_world):
        nothing_hidden_shows(sqlite_world, steps, queries, vectors=True)


def test_one_visible_document_is_found_behind_500_better_hidden_ones_with_the_score_it_had_alone(world, team):
    ed, _, bob = team
    ed.knowledge.upload(document="open", text="A long note that mentions salary just once.", allow=["everyone"])
    alone = bob.knowledge.search(query="salary", limit=1)

    ed.knowledge.import_(file=lines(world, ({"_id": number, "text": "salary salary"} for number in range(500))))

    assert found(bob, "salary") == ["open"]
    assert bob.knowledge.search(query="salary", limit=1) == alone
    assert found(ed, "salary", limit=1) == ["0"]


def test_a_list_is_read_against_the_grants_of_the_moment_and_an_admin_is_no_exception(world, team):
    ed, ann, bob = team
    ed.knowledge.upload(document="pay", text="salary bands", allow=["group:hr"])

    assert [found(who, "salary") for who in (ed, ann, bob, world)] == [["pay"], ["pay"], [], []]
    world.users.edit(name="ann", remove_group=["hr"])
    world.users.edit(name="bob", add_group=["hr"])
    assert [found(who, "salary") for who in (ann, bob)] == [[], ["pay"]]


def test_a_hidden_document_is_missed_in_the_same_words_as_an_absent_one(team):
    ed, _, bob = team

    def refusals():
        said = []
        for verb, fields in (
            ("show", {}),
            ("remove", {}),
            ("share", {"private": True}),
            ("show", {"collection": "ed"}),
        ):
            with pytest.raises(NotFound) as refusal:
                bob.call(f"knowledge.{verb}", document="pay", **fields)
            said.append(refusal.value.as_json())
        return said

    absent = refusals()
    ed.knowledge.upload(document="pay", text="salary bands")

    assert refusals() == absent
    assert bob.knowledge.upload(document="pay", text="my own notes").added == 1


def test_a_document_made_private_while_its_next_revision_is_being_indexed_stays_private(world, team, monkeypatch):
    ed, _, bob = team
    ed.knowledge.upload(document="plan", text="first draft", allow=["everyone"])
    analyse, meanwhile = ingestion.analyse, []

    def stalled(*arguments):
        meanwhile.append(found(bob, "first"))
        ed.knowledge.share(document="plan", private=True)
        meanwhile.append(found(bob, "draft"))
        return analyse(*arguments)

    monkeypatch.setattr(ingestion, "analyse", stalled)
    ed.knowledge.upload(document="plan", text="second draft")

    assert meanwhile == [["plan"], []]
    assert (found(bob, "draft"), bob.knowledge.list().items, found(ed, "second")) == ([], [], ["plan"])


def test_a_warm_process_obeys_a_narrowing_that_another_process_made(world, team):
    ed, ann, bob = team
    ed.knowledge.upload(document="plan", text="merger", allow=["everyone"])
    assert found(bob, "merger") == ["plan"]

    assert world.process("knowledge", "share", "plan", "--allow", "user:ann", "--as", "ed").status == 0

    assert (found(bob, "merger"), found(ann, "merger")) == ([], ["plan"])


def test_a_member_shares_only_with_users_and_changes_only_their_own(world, team):
    ed, ann, bob = team
    ann.knowledge.upload(document="mine", text="notes", allow=["user:bob"])
    ed.knowledge.upload(document="theirs", text="rules", allow=["everyone"])
    world.users.edit(name="ed", role="member")

    for attempt in (
        lambda: ann.knowledge.upload(document="other", text="notes", allow=["group:hr"]),
        lambda: ann.knowledge.share(document="mine", allow=["everyone"]),
        lambda: bob.knowledge.share(document="mine", allow=["user:ed"]),
        lambda: bob.knowledge.remove(document="theirs"),
        lambda: ed.knowledge.upload(document="theirs", text="new rules, before everyone"),
        bob.knowledge.check,
    ):
        with pytest.raises(Forbidden):
            attempt()
    result = ann.knowledge.import_(file=lines(world, [{"_id": "x", "text": "t", "allow": ["everyone"]}]))
    assert [each.code for each in result.skipped] == ["role_not_allowed"]
    assert bob.knowledge.show(document="mine").allow == ["user:bob"]
    assert world.knowledge.remove(document="theirs").removed


def test_a_name_that_is_used_again_inherits_nothing(world, team):
    team[0].knowledge.upload(document="pay", text="salary", allow=["user:bob"])
    with world.tx() as tx:
        tx.execute(users.update().where(users.c.name == "bob").values(name="former"))
    world.users.add(name="bob")

    assert found(world.as_user("bob"), "salary") == []
    with pytest.raises(NotFound, match="nobody"):
        team[0].knowledge.share(document="pay", allow=["user:nobody"])


def test_a_collection_only_narrows_and_two_users_never_collide(world, team):
    ed, ann, bob = team
    ed.knowledge.upload(document="a", text="leave by ed", collection="hr", allow=["user:bob"])
    ann.knowledge.upload(document="a", text="leave by ann", collection="hr", allow=["user:bob"])
    ann.knowledge.upload(document="b", text="leave, hidden", collection="hr")
    ann.knowledge.upload(document="c", text="leave, elsewhere", allow=["user:bob"])

    narrowed = {name: sorted(found(bob, "leave", collection=name)) for name in ("hr", "ann/hr", "ann", "group:hr")}

    assert narrowed == {"hr": ["a", "a"], "ann/hr": ["a"], "ann": ["c"], "group:hr": []}
    with pytest.raises(Invalid, match="ann/hr, ed/hr"):
        bob.knowledge.show(document="a")
    assert bob.knowledge.show(document="a", collection="ed/hr").items[0].text == "leave by ed"
    with pytest.raises(Invalid):
        bob.knowledge.upload(document="a", text="forged", collection="ann")


def test_a_token_sends_content_and_never_a_path(world):
    world.write("secret.txt", "salary")
    holder = world.as_token(world.tokens.create(user="operator").token)

    for verb, fields in (("knowledge.add", {"path": "secret.txt"}), ("knowledge.import", {"file": "secret.txt"})):
        with pytest.raises(Forbidden):
            holder.call(verb, **fields)
    holder.knowledge.upload(document="secret.txt", base64="bGVhdmU=")

    assert (found(holder, "salary"), found(holder, "leave")) == ([], ["secret.txt"])


def test_tenants_share_no_documents(world):
    world.tenants.add(name="acme")
    world.knowledge.upload(document="a", text="leave", allow=["everyone"])
    acme = world.as_user("operator", tenant="acme")

    assert (found(acme, "leave"), acme.knowledge.list().items) == ([], [])


def test_an_empty_group_is_pointed_out_to_those_who_may_list_users_and_to_nobody_else(world, team):
    allow, warning = ["group:hr", "group:HR", "user:bob"], "Nobody is in the group HR"
    world.write("a.md", "Leave")
    narrow = world.as_token(world.tokens.create("operator", scope=["knowledge:*"]).token)

    for command in ("add", "share"):
        ran = world.cli("knowledge", command, "a.md", "--allow", *allow)
        assert (ran.status, ran.stderr.count("Warning"), warning in ran.stderr) == (0, 1, True)
    for other in (team[0], narrow):
        assert other.knowledge.upload(document="b", text="Pay", allow=allow).warnings == []
        assert other.knowledge.share(document="b", allow=allow).warnings == []
    world.users.edit("bob", add_group=["HR"])
    assert world.knowledge.share(document="a.md", allow=allow).warnings == []

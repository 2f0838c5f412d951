"""Loading a source never gives a document to someone as a side effect."""

import json

import pytest

import counterfoil
from tests.support.serving import serving, token_of


def readable(user):
    return sorted(hit.document for hit in user.knowledge.search("policy").items)


def lines(world, *records):
    return str(world.write("corpus.jsonl", "\n".join(json.dumps({"text": "A policy.", **each}) for each in records)))


def decide_by_hand(world, prefix=""):
    world.knowledge.share(f"{prefix}private.md", private=True)
    world.knowledge.share(f"{prefix}hr.md", allow=["group:hr"])
    world.knowledge.remove(f"{prefix}removed.md")
    world.knowledge.remove(f"{prefix}purged.md", purge=True)


NAMES = ["hr.md", "open.md", "private.md", "purged.md", "removed.md"]


def test_adding_a_folder_again_undoes_no_narrowing_removal_or_purge(world, team):
    _, ann, bob = team
    for text in ("A policy.", "A policy.", "A new policy."):
        for name in NAMES:
            world.write(f"d/{name}", text)
        first = not world.knowledge.list().items
        ran = world.cli("knowledge", "add", "d", "--allow", "everyone")
        if first:
            decide_by_hand(world, "d/")
        assert (ran.status, ran.stderr.count("--override")) == (0, 0 if first else 4)
        assert (readable(ann), readable(bob)) == (["d/hr.md", "d/open.md"], ["d/open.md"])
        assert readable(world) == ["d/hr.md", "d/open.md", "d/private.md"]

    assert world.knowledge.show("d/private.md").items[0].text == "A new policy."
    world.knowledge.add("d", allow=["everyone"], override=True)
    assert len(readable(bob)) == len(NAMES)
    assert world.knowledge.check().problems == []


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize("remote", [False, True])
def test_nor_does_importing_again_here_or_through_a_server(sqlite_world, monkeypatch, numbered, remote):
    world = sqlite_world
    world.users.add("bob")
    with serving(world) as served:
        monkeypatch.setenv("COUNTERFOIL_TOKEN", token_of(world, "operator"))
        for version in (1, 2):
            file = lines(world, *({"_id": name, "sequence": version if numbered else None} for name in NAMES))
            ran = world.cli("knowledge", "import", file, "--allow", "everyone", *(["--url", served.url] * remote))
            if version == 1:
                decide_by_hand(world)

    assert (readable(world.as_user("bob")), ran.stderr.count("--override")) == (["open.md"], 4)


def test_what_a_source_narrowed_or_removed_it_may_widen_or_bring_back(world, team):
    for fields in ({"allow": ["everyone"]}, {"allow": ["group:hr"]}, {"removed": True}, {"allow": ["everyone"]}):
        assert world.call("knowledge.import", file=lines(world, {"_id": "a", **fields})).warnings == []
    assert readable(team[2]) == ["a"]


@pytest.mark.parametrize("sequence", [None, 7])
def test_a_line_with_an_unknown_field_is_private_until_that_field_is_ignored(world, team, sequence):
    fields = [{"metadata": {"acl": ["hr"]}}, {"visibility": "hr"}, {"allowed_groups": []}, {"Confidential": True}]
    fields += [{"metadata": {"url": "x"}, "allow": ["everyone"]}, {"metadata": {}}]
    file = lines(world, *({"_id": str(id), "sequence": sequence, **each} for id, each in enumerate(fields)))

    ran = world.cli("knowledge", "import", file, "--allow", "everyone")

    assert (readable(team[2]), len(readable(world))) == (["5"], 6)
    assert "--ignore-field metadata.acl" in ran.stderr
    world.cli("knowledge", "import", file, "--allow", "everyone", "--ignore-field", "metadata.url")
    assert readable(team[2]) == ["4", "5"]


def test_a_shared_document_whose_line_gains_an_unknown_field_stops_being_shared(world, team):
    world.call("knowledge.import", file=lines(world, {"_id": "a"}), allow=["everyone"])
    world.call("knowledge.import", file=lines(world, {"_id": "a", "text": "A secret policy.", "confidential": True}))
    assert readable(team[2]) == []


def test_an_upload_that_must_be_new_names_the_readers_of_what_it_would_replace(world, team):
    world.knowledge.upload("a.md", text="A policy.", allow=["user:bob"], new=True)
    with pytest.raises(counterfoil.Conflict, match="read by user:bob"):
        world.knowledge.upload("a.md", text="A complaint.", new=True)
    assert readable(team[2]) == ["a.md"]

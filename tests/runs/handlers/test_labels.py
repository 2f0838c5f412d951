"""Labels link a run to the application's own ids."""

import pytest

from counterfoil import Conflict, Invalid, ToolContext, tool
from counterfoil.testing import call


@tool(effect="read")
def whose(ctx: ToolContext) -> dict[str, str]:
    """Say whom the run is for."""
    return ctx.labels


def ids(page):
    return {run.id for run in page.items}


def test_children_forks_and_later_turns_inherit_labels_and_tools_see_them(shop):
    shop.restart(tools=[whose])
    helper = 'agents.helper = { model = "helper", tools = ["whose"] }\n'
    helper += 'models.helper = { api = "scripted", script = [{ calls = [{ name = "whose" }] }, "Seen."] }'
    shop.configure([call("agent_helper", prompt="Look"), "Done."], agent={"tools": ["agent:helper"]}, more=helper)

    first = shop.run("Go", labels={"customer": "c42", "ticket": "7"})
    second = shop.run("Again", thread=first.thread, labels={"ticket": "8"})
    fork = shop.runs.fork(first.id)
    other = shop.run("Go", labels={"customer": "c43"})

    assert (second.labels, fork.labels) == ({"customer": "c42", "ticket": "8"}, first.labels)
    (child,) = (run for run in shop.runs.list(labels={"ticket": "7"}).items if run.parent == first.id)
    assert shop.told(child) == ['{"customer":"c42","ticket":"7"}']
    found = ids(shop.runs.list(labels={"customer": "c42", "ticket": "7"}))
    assert found == {first.id, child.id, fork.id}
    assert other.id in ids(shop.runs.list(labels={"customer": "c43"}))
    assert shop.verify().ok


def test_labels_are_erased_with_their_run_from_the_index_too(sqlite_shop):
    sqlite_shop.configure(["Hello."])
    run = sqlite_shop.run("Hi", labels={"customer": "zebra-4711"})

    assert sqlite_shop.runs.erase(run.id).state == "verified"

    assert (sqlite_shop.runs.show(run.id).labels, ids(sqlite_shop.runs.list(labels=run.labels))) == ({}, set())
    assert not any(b"zebra-4711" in path.read_bytes() for path in sqlite_shop.root.rglob("*") if path.is_file())


def test_labels_are_part_of_what_a_key_stands_for_and_others_runs_are_not_found_by_them(sqlite_shop):
    sqlite_shop.configure(["Hello."])
    clerk, manager = sqlite_shop.staff()
    clerk.run("Hi", key="k", labels={"customer": "c1"})

    with pytest.raises(Conflict, match="other input"):
        clerk.run("Hi", key="k", labels={"customer": "c2"})
    assert not manager.runs.list(labels={"customer": "c1"}).items


def test_the_command_line_takes_labels_as_pairs(sqlite_shop):
    sqlite_shop.configure(["Hello."])

    ran = sqlite_shop.cli("run", "Hi", "--label", "customer=a=b", "--label", "ticket=7", "--json")

    assert ran.json["labels"] == {"customer": "a=b", "ticket": "7"}
    assert len(sqlite_shop.cli("runs", "list", "--label", "ticket=7", "--json").json["items"]) == 1
    assert "KEY=VALUE" in sqlite_shop.cli("run", "Hi", "--label", "customer").stderr
    with pytest.raises(Invalid, match="labels"):
        sqlite_shop.run("Hi", labels={"two words": "x"})

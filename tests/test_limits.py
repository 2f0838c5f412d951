"""Limits that the manual states, at their real sizes: the edge is taken, and one more is refused."""

import json

import pytest

from counterfoil import Invalid
from counterfoil.context.discovery import discover
from counterfoil.kernel.jsontext import encode
from counterfoil.testing import LoopbackProvider, call
from counterfoil.tools.schemas import Schema
from tests.support.library import Library
from tests.support.shop_tools import tool_options

STEP = {"id": "found", "action": "memory.recall", "arguments": {"query": "tea"}}


def padded(value, key, size):
    """`value` as `size` bytes of compact JSON."""
    return value | {key: "x" * (size - len(encode(value | {key: ""})))}


def front_matter(world, size):
    world.write("skills/a/SKILL.md", "---\n" + "description: ".ljust(size - 1, "x") + "\n---\nBody")
    discover(world.services.folder)


def schema(world, size):
    Schema(padded({}, "description", size), "schema")


def procedure_bytes(world, size):
    world.procedures.add(definition=padded({"name": "a", "steps": [STEP]}, "description", size))


def procedure_steps(world, count):
    world.procedures.add(definition={"name": "a", "steps": [STEP | {"id": f"s{n}"} for n in range(count)]})


def procedure_copies(world, size):
    world.procedures.add(definition={"name": "a", "steps": [STEP], "output": {"$from": "input.text"}})
    world.procedures.evaluate("a", input={"text": "x" * (size - 2)}, detach=True)


def catalogue_file(world, size):
    event = {"id": "e", "title": "E", "start": "2030-05", "timezone": "UTC"}
    world.write("in.json", json.dumps({"events": [event]}).encode().ljust(size))
    world.catalogue.import_("in.json")


def proposal_line(world, size):
    world.proposals.draft(title="é" * size)


def proposal_prose(world, size):
    world.proposals.draft(summary="é" * size)


@pytest.mark.parametrize(
    ("attempt", "edge"),
    [
        (front_matter, 16 << 10),
        (schema, 256 << 10),
        (procedure_bytes, 32 << 10),
        (procedure_steps, 100),
        (procedure_copies, 4 << 20),
        (catalogue_file, 64 << 20),
        (proposal_line, 200),
        (proposal_prose, 5000),
    ],
)
def test_what_a_user_supplies(sqlite_world, attempt, edge):
    attempt(sqlite_world, edge)
    with pytest.raises(Invalid, match=f"{edge:,}|{edge}"):
        attempt(sqlite_world, edge + 1)


@tool_options(effect="read")
def report(size: int, note: str = "") -> str:
    return "x" * size


def test_a_tools_arguments_and_its_result(sqlite_shop):
    sqlite_shop.stock(more=[report])
    arguments = [padded({"size": 1}, "note", (1 << 20) + more) for more in (0, 1)]
    results = [{"size": (16 << 20) + more} for more in (0, 1)]
    with LoopbackProvider([*(call("report", **each) for each in arguments + results), "Done."]) as provider:
        sqlite_shop.configure(provider=provider, agent={"max_history_bytes": 10**7})
        sqlite_shop.run("Report")

    told = [request.json["messages"][-1]["content"] for request in provider.requests[1:]]
    assert [each[:1] == "x" for each in told] == [True, False, True, True]
    assert "1,048,576" in told[1]
    cut, whole = (sqlite_shop.calls.show(each.id).result for each in sqlite_shop.calls.list().items[:2])
    assert (len(cut), len(whole), "had 16,777,217 bytes" in cut[-100:], whole[-1]) == (16 << 20, 16 << 20, True, "x")


def test_what_code_in_the_sandbox_may_ask_for(sqlite_world):
    asks = {"sources(0, {})": 1000, "read('S1', 0, {})": 500, "search('leave', {})": 100}
    with LoopbackProvider() as provider:
        pieces = [f"len({ask.format(edge + more)})" for ask, edge in asks.items() for more in (0, 1)]
        results = Library(sqlite_world, provider).explore(*pieces)

    assert [each["output"] for each in results[::2]] == ["2\n", "2\n", "1\n"]
    assert [each["error"].rpartition(" to ")[2] for each in results[1::2]] == ["1,000.", "500.", "100."]

"""What models and servers really send, and the callables that applications really have."""

import json
from functools import partial

import pytest

from counterfoil import Approval, Happened, Invalid, ToolContext, tool
from counterfoil.models.call_sanitizer import CallSanitizer
from counterfoil.testing import call
from counterfoil.tools.mcp import stdio
from counterfoil.tools.schemas import Schema
from tests.support.mcp_servers import LEGACY, MODERN, RAW, behave, configure, received
from tests.support.reacting import reporting, use

ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
LIST = {"type": "array", "items": {"type": "integer"}}


@pytest.fixture
def mcp_world(sqlite_world, monkeypatch):
    monkeypatch.setattr(stdio, "GRACE_SECONDS", 0.2)
    configure(sqlite_world.root, raw=RAW)
    return sqlite_world


def test_arguments_that_were_encoded_twice_are_decoded_once():
    screen = CallSanitizer(set())
    assert screen.admit("a", "pay", json.dumps('{"order": "A1"}')).arguments == '{"order": "A1"}'
    assert [screen.admit("b", "pay", text).arguments for text in ('"A1"', '"[1]"', '"{')] == ["{}"] * 3


def test_a_list_sent_as_text_is_decoded_before_it_is_shown_and_approved(sqlite_world):
    world, shipped = sqlite_world, []

    @tool(approval=Approval())
    def ship(orders: list[int], note: str, boxes: int = 1):
        shipped.append((orders, note, boxes))

    world.restart(tools=[ship])
    with reporting(call("ship", orders="[1, 2]", note="[3]", boxes=None)) as model:
        use(world, model)
        [approval] = world.run("Ship").approvals
        world.approvals.approve(approval.id)

    assert approval.arguments == {"orders": [1, 2], "note": "[3]", "boxes": 1}
    assert shipped == [([1, 2], "[3]", 1)]


@pytest.mark.parametrize(
    ("declared", "given", "meant"),
    [
        ({"anyOf": [LIST, {"type": "null"}]}, '["1"]', {"x": [1]}),
        ({"anyOf": [LIST, {"type": "null"}]}, None, {"x": None}),
        ({"anyOf": [LIST, {"type": "string"}]}, "[1]", {"x": "[1]"}),
        ({"$ref": "#/$defs/Box"}, '{"ids": "[1]", "n": null}', {"x": {"ids": [1]}}),
        ({"anyOf": [{"$ref": "#/$defs/Box"}, {"type": "null"}]}, {"n": None}, {"x": {}}),
        ({"$ref": "#/$defs/Box"}, None, {}),
        ({"type": "string", "enum": ["a"]}, None, {}),
        ({"additionalProperties": LIST}, {"clear": None}, {"x": {"clear": None}}),
        ({"properties": {"n": LIST}, "required": ["n"]}, {"n": None}, {"x": {"n": None}}),
        (LIST, "1, 2", {"x": "1, 2"}),
        (LIST, [None], {"x": [None]}),
    ],
)
def test_an_argument_is_mended_only_where_the_schema_leaves_no_doubt(declared, given, meant):
    box = {"type": "object", "properties": {"ids": LIST, "n": {"type": "integer"}}}
    assert Schema({"properties": {"x": declared}, "$defs": {"Box": box}}, "It").coerced({"x": given}) == meant


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_awkward_mcp_tools_work_and_unusable_ones_are_left_out_with_a_warning(mcp_world, revision, caplog):
    fields = {"to": {"type": "string", "pattern": ZOD_EMAIL}, "cc": {"type": "string"}}
    tools = [
        {"name": "mail", "inputSchema": {"properties": fields}, "outputSchema": {"properties": {}}},
        {"name": "broken", "inputSchema": {"type": "object", "properties": {"x": {"pattern": "("}}}},
        {"name": "scalar", "inputSchema": {"type": "string"}},
        *[{"name": "twin", "inputSchema": {"type": "object"}}] * 2,
        {"name": "a\x1b", "inputSchema": {"type": "object"}},
    ]
    behave(mcp_world.root, revision=revision, pages=[tools])
    with reporting(call("mcp_raw_mail", to="a..b@x.org"), call("mcp_raw_mail", to="a.b@x.org", cc=None)) as model:
        use(mcp_world, model, tools=["mcp:raw.*"], more='tools."mcp:raw.broken".effect = "read"')
        run = mcp_world.run("Write to them")

    assert run.state == "succeeded"
    assert [each["function"]["name"] for each in model.requests[0].json["tools"]] == ["mcp_raw_mail"]
    assert [each["params"]["arguments"] for each in received(mcp_world.root, "tools/call")] == [{"to": "a.b@x.org"}]
    mcp_world.tools.list()
    assert all(f"mcp:raw.{name} is left out" in caplog.text for name in ("broken", "scalar", "twin"))


@pytest.mark.parametrize(
    ("text", "shown"),
    [("Only 2 of 9.", {"text": "Only 2 of 9.", "structuredContent": {"n": 2}}), ('{ "n": 2 }', {"n": 2})],
)
def test_the_text_beside_structured_content_reaches_the_model(mcp_world, text, shown):
    schema = {"type": "object", "properties": {"reply": {"type": "object"}}}
    output = {"type": "object", "required": ["n"]}
    behave(mcp_world.root, pages=[[{"name": "act", "inputSchema": schema, "outputSchema": output}]])
    reply = {"result": {"content": [{"type": "text", "text": text}], "structuredContent": {"n": 2}}}
    with reporting(call("mcp_raw_act", reply=reply)) as model:
        use(mcp_world, model, tools=["mcp:raw.act"])
        assert json.loads(mcp_world.run("Count").output) == shown

    assert mcp_world.tools.call("mcp:raw.act", arguments={"reply": reply}).output == {"n": 2}


class Till:
    def __init__(self):
        self.paid = []

    def find(self, ctx):
        return Happened(self.paid[-1])

    @tool(reconcile=find)
    def pay(self, ctx: ToolContext, amount: int) -> int:
        """Pay."""
        self.paid.append(amount)
        raise ConnectionError

    @classmethod
    @tool(approval=Approval())
    def close(cls, day: str) -> str:
        """Close."""
        return day

    async def __call__(self, amount: int) -> int:
        return amount + 1


def test_a_method_a_partial_and_a_callable_object_are_tools(sqlite_world):
    @tool(approval=Approval())
    def send(to: str, api_key: str) -> str:
        """Send."""
        return f"{to} {len(api_key)}"

    world, till = sqlite_world, Till()
    world.restart(tools=[till.pay, Till.close, till, partial(send, api_key="s3cret")])

    offered = {each.name: (list(each.input_schema["properties"]), each.approvers) for each in world.tools.list().items}
    confirmed = ["requester"]
    assert offered == {
        "pay": (["amount"], []),
        "close": (["day"], confirmed),
        "Till": (["amount"], []),
        "send": (["to"], confirmed),
    }
    assert (world.tools.call("pay", arguments={"amount": 4}).output, till.paid) == (4, [4])
    assert world.tools.call("Till", arguments={"amount": 4}).output == 5
    run = world.tools.call("send", arguments={"to": "ann"})
    world.approvals.approve(run.approvals[0].id)
    assert world.runs.show(run.id).output == "ann 6"

    world.restart(tools=[Till.pay])
    with pytest.raises(Invalid, match="take it from an instance"):
        world.tools.list()


def test_names_that_are_imported_only_for_type_checking_do_not_stop_a_tool(sqlite_world):
    source = """
        from __future__ import annotations
        from typing import TYPE_CHECKING
        from counterfoil import tool
        if TYPE_CHECKING:
            from counterfoil import ToolContext
            from bank import Receipt

        @tool
        def pay(context: ToolContext, amounts: list[int]) -> Receipt:
            return [context.user, *amounts]
    """
    sqlite_world.write("tools.py", source)

    assert sqlite_world.tools.call("pay", arguments={"amounts": [4]}).output == ["operator", 4]

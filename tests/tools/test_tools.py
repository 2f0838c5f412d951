"""Declaring tools, and calling one with no model."""

import asyncio
import datetime
import enum
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from counterfoil import Conflict, Forbidden, Invalid, ToolContext, tool
from counterfoil.app import registry
from counterfoil.testing import call
from counterfoil.tools.schemas import Schema
from tests.support.shop import MANAGERS
from tests.support.world import eventually

A1 = {"order": "A1", "amount": 40}


class Line(BaseModel):
    sku: str
    count: int = 1


class Speed(enum.Enum):
    FAST = "fast"


def test_a_direct_call_is_governed_and_safe_to_repeat(shop):
    shop.stock(approval=MANAGERS)
    clerk, manager = shop.staff()

    waiting = clerk.tools.call(name="refund", arguments=A1, key="k")
    manager.approvals.approve(id=waiting.approvals[0].id)
    again = clerk.tools.call(name="refund", arguments=dict(reversed(A1.items())), key="k")

    assert (waiting.kind, waiting.state, again.id, again.output) == ("call", "waiting", waiting.id, {"refunded": 40})
    assert (len(shop.effects()), again.usage.model_calls) == (1, 0)
    with pytest.raises(Conflict):
        clerk.tools.call(name="refund", arguments=A1 | {"amount": 41}, key="k")
    assert shop.verify().ok


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ('{"order": "A1", "amount": 1, "amount": 2}', 2),
        ('{"order": "A1", "amount": Infinity}', 2),
        ('{"order": "A1", "amount": 1e999}', 2),
        ('{"order": ' + "[" * 100 + "]" * 100 + "}", 2),
        ("[1]", 2),
        ('{"order": "A1"}', 1),
        ('{"order": "' + "x" * 2**20 + '", "amount": 1}', 1),
    ],
    ids=["duplicate", "infinite", "overflow", "deep", "array", "missing", "large"],
)
def test_bad_arguments_run_nothing(sqlite_shop, arguments, status):
    assert sqlite_shop.cli("tools", "call", "refund", "--arguments", arguments).status == status
    assert sqlite_shop.effects() == []


def test_a_tool_is_offered_only_to_those_it_allows(sqlite_shop):
    shop = sqlite_shop
    shop.configure([call("refund", **A1), "Done."], more='tools.refund.allow = ["group:managers"]')
    clerk, manager = shop.staff()

    assert [each.name for each in clerk.tools.list().items] == ["look_up"]
    with pytest.raises(Forbidden):
        clerk.tools.call(name="refund", arguments=A1)
    assert "may not call" in shop.told(clerk.run("Refund A1"))[0]
    assert shop.effects() == []
    assert manager.tools.call(name="refund", arguments=A1).state == "succeeded"


def test_a_misspelt_policy_table_is_an_error_and_not_an_ungoverned_tool(sqlite_shop):
    sqlite_shop.configure(more='tools.refnud.approval = { group = "managers" }')

    with pytest.raises(Invalid, match="Did you mean 'refund'"):
        sqlite_shop.run("Refund A1")


def test_arguments_arrive_as_the_types_that_the_function_declares(sqlite_world):
    @tool(effect="read")
    async def ship(
        lines: list[Line],
        on: datetime.date,
        speed: Speed,
        json: Decimal,
        _id: int = 0,
        note: str = None,  # noqa: RUF013
    ) -> Line:
        await asyncio.sleep(0)
        assert (on, speed, json, _id, note) == (datetime.date(2030, 1, 2), Speed.FAST, Decimal("1.10"), 0, None)
        return lines[0]

    sqlite_world.restart(tools=[ship])
    given = {"lines": [{"sku": "x"}], "on": "2030-01-02", "speed": "fast", "json": "1.10"}

    run = sqlite_world.tools.call(name="ship", arguments=given)

    assert run.output == {"sku": "x", "count": 1}
    assert sqlite_world.calls.list().items[0].arguments == given | {"lines": [run.output], "_id": 0, "note": None}


def test_a_validator_that_would_change_the_shown_arguments_again_runs_nothing(sqlite_world):
    def pay(cents: Annotated[int, AfterValidator(lambda amount: amount * 100)]):
        raise AssertionError

    sqlite_world.restart(tools=[pay])

    assert sqlite_world.tools.call(name="pay", arguments={"cents": 4}).reason == "call_refused"


def test_an_async_tool_that_times_out_is_cancelled(sqlite_world):
    ended = []

    @tool(timeout="200ms")
    async def hang(ctx: ToolContext):
        try:
            await asyncio.sleep(60)
        finally:
            ended.append(ctx.cancelled)

    sqlite_world.restart(tools=[hang])

    assert sqlite_world.tools.call(name="hang").reason == "outcome_unknown"
    assert eventually(lambda: ended) == [True]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\nraise KeyError('DATABASE')", "tools.py, line 2, raised KeyError: 'DATABASE'"),
        ("def broken(:", "tools.py, line 1, raised SyntaxError"),
        ("import no_such_package", "Install no_such_package"),
        ("import sys; sys.exit(1)", "SystemExit"),
        ("from counterfoil import tool\n@tool(effect='reed')\ndef f(): ...", "'read', 'idempotent' or 'write'"),
        ("from counterfoil import tool\n@tool(timeout=10)\ndef f(): ...", '"30s"'),
        ("from counterfoil import tool\n@tool(approval=True)\ndef f(): ...", "Approval()"),
        ("from counterfoil import tool\n@tool\ndef f(*orders): ...", "orders cannot be passed by name"),
        ("from counterfoil import tool\nimport io\n@tool\ndef f(file: io.BytesIO): ...", "a type that JSON can carry"),
    ],
)
def test_a_broken_tools_file_is_explained(sqlite_shop, source, message):
    sqlite_shop.write("tools.py", source)

    ran = sqlite_shop.cli("run", "Hello")

    assert ran.status == 2
    assert message in ran.stderr


def test_a_tools_file_may_import_its_neighbours_and_print_without_spoiling_json(sqlite_shop):
    sqlite_shop.write("payments_of_this_test.py", "FEE = 3")
    sqlite_shop.write(
        "tools.py",
        """
        import payments_of_this_test
        from counterfoil import tool

        print("loading")

        @tool
        def refund(order: str, amount: int) -> None:
            print(payments_of_this_test.FEE)
        """,
    )

    ran = sqlite_shop.cli("run", "Refund A1", "--json")

    assert (ran.json["state"], ran.stderr) == ("succeeded", "loading\n3\n")


def test_an_operation_runs_as_the_owner_and_within_the_token_that_started_the_run(sqlite_shop):
    shop = sqlite_shop
    shop.configure([call("runs_list"), "Done."], agent={"tools": ["runs.list"]})
    clerk, manager = shop.staff()
    manager.runs.start(prompt="The manager's secret")

    (listed,) = shop.told(clerk.run("My own"))
    narrow = shop.as_token(shop.tokens.create(user="clerk", scope=["runs:write"]).token)

    assert ("My own" in listed, "secret" in listed) == (True, False)
    assert "needs the scope runs:read" in shop.told(narrow.run("Again"))[0]


@pytest.mark.parametrize("name", ["approvals.approve", "calls.resolve", "users.add", "tokens.*", "keys.rotate"])
def test_deciding_and_administering_are_never_given_to_a_model(sqlite_shop, name):
    sqlite_shop.configure(agent={"tools": [name]})

    with pytest.raises(Invalid):
        sqlite_shop.run("Approve yourself")
    offered = [each for each in registry.operations().values() if each.as_tool]
    assert [each.name for each in offered if each.roles or each.exposure == "local"] == []


def test_a_schema_may_not_reach_for_a_file_or_backtrack_without_bound(tmp_path):
    (tmp_path / "other.json").write_text("{}")

    for schema in ({"$ref": (tmp_path / "other.json").as_uri()}, {"pattern": "("}, {"type": "integr"}):
        with pytest.raises(Invalid):
            Schema(schema, "It")
    assert Schema({"pattern": "^(a+)+$"}, "It").problem("a" * 5000 + "!")
    exponential = Schema({"pattern": r"^(?=a)(a+)+\1$"}, "It")
    assert exponential.problem("aa") is None
    assert "backtracking count exceeded" in exponential.problem("a" * 5000 + "!")


def test_a_schema_coerces_and_fills_only_where_that_leaves_the_value_valid():
    properties = {
        "n": {"type": "integer"},
        "s": {"type": "string", "default": "x"},
        "id": {"type": ["string", "integer"]},
    }
    schema = Schema({"properties": properties}, "It")

    assert schema.with_defaults(schema.coerced({"n": "40", "id": "7"})) == {"n": 40, "id": "7", "s": "x"}
    assert schema.problem(schema.coerced({"n": "040"}))
    assert Schema({"properties": {"n": {"type": "integer", "default": []}}}, "It").with_defaults({}) == {}

"""The application's dependencies are built around each call, from the run's own record."""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from decimal import Decimal

import pytest

import counterfoil
from counterfoil import Approval, ToolContext, ToolError, tool
from counterfoil.testing import call

log = []


def returning(ctx):
    return ctx.labels["customer"]


async def returning_async(ctx):
    return ctx.labels["customer"]


def yielding(ctx):
    yield ctx.labels["customer"]
    log.append("closed")


async def yielding_async(ctx):
    task = asyncio.current_task()
    yield ctx.labels["customer"]
    log.append("closed" if asyncio.current_task() is task else "closed by another task")


def pay_blocking(ctx: ToolContext[str], amount: Decimal) -> str:
    """Pay."""
    log.append(f"paid {amount} for {ctx.deps}")
    return "Paid."


async def pay_async(ctx: ToolContext[str], amount: Decimal) -> str:
    """Pay."""
    return pay_blocking(ctx, amount)


@pytest.fixture
def shop(sqlite_shop):
    log.clear()
    sqlite_shop.configure([call("pay", amount="12.50"), "Done."], agent={"tools": ["pay"]})
    return sqlite_shop


FORMS = [returning, returning_async, yielding, yielding_async]
FORMS += [contextmanager(yielding), asynccontextmanager(yielding_async)]


@pytest.mark.parametrize("function", [pay_blocking, pay_async])
@pytest.mark.parametrize("deps", FORMS, ids=range(len(FORMS)))
def test_every_form_of_deps_serves_every_form_of_tool(shop, deps, function):
    async def application():
        async with counterfoil.open_async(shop.root, tools=[tool(name="pay")(function)], deps=deps) as project:
            return await project.run("Pay", labels={"customer": "c42"})

    assert asyncio.run(application()).state == "succeeded"
    assert log == ["paid 12.50 for c42", *["closed"] * deps.__name__.startswith("yielding")]


def test_deps_are_the_requesters_after_an_approval_and_a_process_without_them_sends_nothing(shop):
    pay = tool(name="pay", approval=Approval(group="managers"))(pay_blocking)
    shop.restart(tools=[pay], deps=returning)
    clerk, _ = shop.staff()
    run = clerk.run("Pay", labels={"customer": "c42"})

    shop.restart(deps=None)
    shop.as_user("manager").approvals.approve(run.approvals[0].id)
    assert ("no `deps`" in shop.runs.show(run.id).detail, log) == (True, [])

    shop.restart(deps=returning)
    assert (shop.runs.resume(run.id).state, log) == ("succeeded", ["paid 12.50 for c42"])


def test_deps_that_fail_before_the_call_mean_that_it_did_not_run_and_after_it_that_nobody_knows(shop):
    def failing_to_commit(ctx):
        yield ctx.labels["customer"]
        raise ConnectionError

    shop.restart(tools=[tool(name="pay")(pay_blocking)], deps=failing_to_commit)

    unlabelled = shop.run("Pay")
    assert (shop.told(unlabelled), log) == (
        ["Error: The call did not run, because its dependencies raised KeyError."],
        [],
    )
    assert shop.run("Pay", labels={"customer": "c42"}).reason == "outcome_unknown"


def test_a_client_that_deps_returns_is_not_closed(shop):
    class Client:
        def __enter__(self):
            log.append("entered")

        def __exit__(self, *_):
            log.append("closed")

        def __str__(self):
            return "everyone"

    shop.restart(tools=[tool(name="pay")(pay_blocking)], deps=lambda ctx: Client())
    shop.run("Pay")

    assert log == ["paid 12.50 for everyone"]


def test_a_condition_and_a_check_get_the_types_that_the_tool_does(shop):
    def check(ctx):
        if ctx.arguments["amount"] * 2 != 25 or ctx.deps != "c42":
            raise ToolError("It is not what the tool would get.")

    approval = Approval(group="managers", when=lambda arguments: arguments["amount"] > 1000)
    shop.restart(tools=[tool(name="pay", approval=approval, check=check)(pay_blocking)], deps=returning)

    assert (shop.run("Pay", labels={"customer": "c42"}).state, log) == ("succeeded", ["paid 12.50 for c42"])


def test_a_condition_that_raises_asks_for_approval_and_is_logged(shop, caplog):
    approval = Approval(group="managers", when=lambda arguments: arguments["total"] > 1000)
    shop.restart(tools=[tool(name="pay", approval=approval)(pay_blocking)], deps=returning)

    assert shop.run("Pay", labels={"customer": "c42"}).state == "waiting"
    assert "KeyError" in caplog.text


@pytest.mark.parametrize("deps", [object(), lambda: 1])
def test_deps_that_are_no_function_of_the_context_are_refused_when_the_project_opens(tmp_path, deps):
    with pytest.raises(counterfoil.Error, match="deps is not a function of one argument"):
        counterfoil.open(tmp_path, deps=deps)

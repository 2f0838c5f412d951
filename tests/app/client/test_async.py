"""The async client, inside an application that has an event loop of its own."""

import asyncio
import inspect
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from contextvars import ContextVar

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import counterfoil
from counterfoil import DidNotHappen, Happened, ToolContext, tool
from counterfoil.kernel.progress import Text
from counterfoil.testing import call
from tests.support.serving import serving, token_of

customer = ContextVar("customer", default=None)


@pytest.fixture
def shop(sqlite_shop):
    sqlite_shop.configure([call("pay"), "Paid."], agent={"tools": ["pay"]})
    return sqlite_shop


def in_application(shop, pay, main, **options):
    async def application():
        async with counterfoil.open_async(shop.root, tools=[pay], **options) as project:
            return await main(project)

    return asyncio.run(application())


def test_the_async_client_has_each_method_of_the_blocking_one():
    blocking, awaited = counterfoil.Client(None, None), counterfoil.AsyncClient(None, None)

    for noun in ("runs", "approvals", "memory"):
        for verb, method in inspect.getmembers(getattr(blocking, noun), inspect.ismethod):
            twin = getattr(getattr(awaited, noun), verb)
            assert inspect.signature(twin).parameters == inspect.signature(method).parameters
            assert inspect.iscoroutinefunction(twin) or inspect.isasyncgenfunction(twin) or verb.startswith("_")
    assert {name for name in dir(blocking) if not name.startswith("_")} <= set(dir(awaited))


def test_tools_checks_and_observers_run_on_the_applications_loop_in_the_callers_context(shop):
    seen = {}

    def note(what):
        seen[what] = (asyncio.get_running_loop(), customer.get())

    async def check(ctx):
        note("check")

    async def reconcile(ctx):
        note("reconcile")
        return Happened(ctx.references)

    @tool(check=check, reconcile=reconcile)
    async def pay(ctx: ToolContext) -> dict:
        note("tool")
        await ctx.record_async(request_id="q-1")
        ctx.record(receipt_id="r-1")
        raise ConnectionError

    async def main(project):
        customer.set("c42")
        run = await project.observed_by(lambda event: note(type(event))).run("Pay")
        return run, asyncio.get_running_loop()

    run, loop = in_application(shop, pay, main)

    assert run.output == "Paid."
    assert {"check", "tool", "reconcile", Text} <= seen.keys()
    assert set(seen.values()) == {(loop, "c42")}
    assert "q-1" in shop.told(run)[0]
    assert "r-1" in shop.told(run)[0]


AUDITED = """
import asyncio, sys, threading
import counterfoil

async def pay() -> str:
    return "ok"

async def main():
    opening, loop_thread, done_here = counterfoil.open_async(".", tools=[pay]), threading.current_thread(), []

    def audit(event, arguments):
        if threading.current_thread() is loop_thread and event in ("import", "open", "sqlite3.connect", "fcntl.flock"):
            done_here.append((event, arguments[0]))

    await asyncio.to_thread(int)
    sys.addaudithook(audit)
    async with opening as project:
        assert (await project.run("Pay")).output == "Paid."
        async with project.working():
            assert (await project.runs.watch((await project.runs.start("Pay")).id)).output == "Paid."
    print(done_here)

counterfoil.open_async
assert not {"pydantic", "sqlalchemy"} & sys.modules.keys()
asyncio.run(main())
"""


def test_the_loop_never_imports_opens_or_locks_anything_from_opening_to_closing(shop):
    assert subprocess.check_output([sys.executable, "-c", AUDITED], cwd=shop.root, text=True) == "[]\n"


def test_cancelling_a_call_ends_the_wait_and_the_run_is_still_driven(shop):
    paying, paid = asyncio.Event(), asyncio.Event()

    async def pay() -> str:
        paying.set()
        await paid.wait()
        return "ok"

    async def main(project):
        waiting = asyncio.create_task(project.run("Pay"))
        await paying.wait()
        waiting.cancel()
        await asyncio.wait([waiting])
        assert waiting.cancelled()
        paid.set()
        return await project.runs.watch((await project.runs.list()).items[0].id)

    assert in_application(shop, pay, main).output == "Paid."


@pytest.mark.parametrize("where", ["local", "remote"])
def test_calls_that_wait_hold_no_thread(shop, where):
    async def many_wait(client, count=40):
        run = await client.runs.start("Pay")
        waits = [asyncio.create_task(client.runs.watch(run.id)) for _ in range(count)]
        await asyncio.sleep(0)
        await client.runs.show(run.id)  # It takes its turn behind them.
        assert sum(each.name.startswith("counterfoil-client") for each in threading.enumerate()) < count / 2
        waits.pop().cancel()
        await client.runs.cancel(run.id)
        return {each.state for each in await asyncio.gather(*waits)}

    async def remotely(url, token):
        async with counterfoil.connect_async(url, token=token) as client:
            with pytest.raises(counterfoil.NotFound):
                await client.runs.show("run_none")
            return await many_wait(client)

    if where == "local":
        assert in_application(shop, tool(name="pay")(lambda: "ok"), many_wait) == {"cancelled"}
    else:
        shop.configure(["Paid."])
        with serving(shop.world) as served:
            assert asyncio.run(remotely(served.url, token_of(shop, "ann"))) == {"cancelled"}


@pytest.mark.parametrize("cancelled_by", ["the runtime", "the tool"])
def test_a_cancelled_write_whose_thread_cannot_be_seen_is_not_made_again_until_a_person_says(shop, cancelled_by):
    clock, bank_answers, attempts = shop.stop_the_clock(), threading.Event(), []

    @tool(timeout="0.3s" if cancelled_by == "the runtime" else "30s", reconcile=lambda ctx: DidNotHappen())
    async def pay() -> str:
        attempts.append(1)
        async with asyncio.timeout(None if cancelled_by == "the runtime" or bank_answers.is_set() else 0.05):
            await asyncio.to_thread(bank_answers.wait)
        return "ok"

    async def main(project):
        try:
            run = await project.run("Pay")
            clock.advance("1h")
            run = await project.runs.resume(run.id)
            assert (run.state, run.reason, attempts) == ("held", "outcome_unknown", [1])
        finally:
            bank_answers.set()
        await project.calls.resolve(run.unknown_calls[0], did_not_happen=True, reason="The bank has no trace of it.")
        return await project.runs.wait(run.id)

    assert in_application(shop, pay, main, clock=clock).output == "Paid."


def test_closing_waits_for_a_tool_that_needs_the_loop_and_then_refuses_calls(shop):
    paying = asyncio.Event()

    async def pay() -> str:
        paying.set()
        await asyncio.sleep(0.1)
        return "ok"

    async def main():
        project = await counterfoil.open_async(shop.root, tools=[pay])
        waiting = asyncio.create_task(project.run("Pay"))
        await paying.wait()
        waiting.cancel()
        await project.close()
        with pytest.raises(counterfoil.Invalid, match="closed"):
            await project.runs.list()

    asyncio.run(main())

    assert [each.state for each in shop.calls.list().items] == ["succeeded"]


def test_a_worker_in_a_fastapi_lifespan_runs_tools_on_the_loop_that_serves_requests(shop):
    loops = set()

    async def pay() -> str:
        loops.add(asyncio.get_running_loop())
        return "ok"

    @asynccontextmanager
    async def lifespan(app):
        async with counterfoil.open_async(shop.root, tools=[pay]) as app.state.project, app.state.project.working():
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/pay")
    async def start():
        runs = app.state.project.as_user("ann", via="okta").runs
        output = (await runs.watch((await runs.start("Pay")).id)).output
        return [output, loops == {asyncio.get_running_loop()}]

    with TestClient(app) as client:
        assert client.post("/pay").json() == ["Paid.", True]


def test_the_blocking_worker_works_inside_a_running_loop(shop):
    shop.configure(["Paid."])

    async def lifespan():
        with shop.working():
            return await asyncio.to_thread(shop.runs.watch, shop.runs.start("Pay").id)

    assert asyncio.run(lifespan()).output == "Paid."

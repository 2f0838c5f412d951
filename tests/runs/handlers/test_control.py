"""Whoever waits for a run, and whatever befalls them, the run is unaffected."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar

import pytest

from counterfoil import Approval, Error, Invalid, tool
from counterfoil.runs.handlers.wait import RunWait
from counterfoil.testing import call
from tests.support import postgres
from tests.support.reacting import reporting, use
from tests.support.serving import serving, token_of
from tests.support.shop import REFUND_A1, Shop
from tests.support.world import World, eventually

customer = ContextVar("customer", default=None)


def for_customer(name, act, *arguments):
    def within():
        customer.set(name)
        return act(*arguments)

    return Context().run(within)


def test_a_call_never_runs_in_another_persons_context(world):
    seen = []

    def note(what):
        seen.append((what, customer.get()))

    @tool(effect="read")
    def look():
        note("look")

    @tool(approval=Approval(), check=lambda ctx: note("check"), reconcile=lambda ctx: note("status"))
    async def pay():
        note("pay")
        raise ConnectionError

    world.restart(tools=[look, pay])
    with reporting(call("look"), call("pay")) as model:
        use(world, model)
        run = for_customer("requester", world.run, "Pay")
        assert seen == [("look", "requester"), ("check", "requester")]
        for_customer("approver", world.approvals.approve, run.approvals[0].id)
        for_customer("resumer", world.runs.resume, run.id)

    assert seen[2:] == [("check", None), ("pay", None), ("status", None), ("status", None)]


def test_an_observer_that_raises_leaves_the_run_unaffected(shop):
    events = []

    def observe(event):
        events.append(type(event).__name__)
        raise RuntimeError("The websocket has closed.")

    with reporting(REFUND_A1) as model:
        shop.configure(provider=model)
        run = shop.observed_by(observe).run("Refund A1")

    assert (run.state, len(shop.effects()), len(model.requests)) == ("succeeded", 1, 2)
    assert set(events) == {"Notice", "Text"}


def announce(ctx):
    print("Paying", flush=True)


def test_a_closed_output_pipe_leaves_the_run_unaffected(sqlite_shop):
    sqlite_shop.stock(before=announce)
    reader, writer = os.pipe()
    os.close(reader)

    sqlite_shop.spawn("run", "Refund A1", stdout=writer, stderr=writer).wait(120)
    os.close(writer)

    assert ([run.state for run in sqlite_shop.runs.list().items], len(sqlite_shop.effects())) == (["succeeded"], 1)


@pytest.mark.parametrize("trouble", [Invalid("invalid_settings", "It is broken.", "Mend it."), KeyError("a bug")])
def test_an_error_after_acceptance_names_the_run_and_keeps_the_key(sqlite_shop, monkeypatch, trouble):
    def fail(*arguments):
        raise trouble

    first = sqlite_shop.run("Refund A1")
    monkeypatch.setattr("counterfoil.runs.handlers.wait.run_views", fail)
    keyed = sqlite_shop.with_key("once")
    with pytest.raises(Error) as raised:
        keyed.runs.fork(first.id)
    with pytest.raises(Error, match="that key"):
        keyed.runs.fork(first.id)

    fork, _ = sqlite_shop.runs.list().items
    assert fork.id in raised.value.message


@pytest.mark.usefixtures("postgres_server")
def test_a_wait_outlasts_a_restart_of_postgres_or_names_its_run_and_never_the_address(tmp_path, monkeypatch):
    with postgres.running(postgres.find_binaries()) as database:
        monkeypatch.setenv("COUNTERFOIL_DATABASE_URL", database.url())
        shop = Shop(World(tmp_path.resolve(), database.url()))
        token, troubled = token_of(shop, "clerk"), []

        def look(wait, viewer, look=RunWait._look):
            try:
                return look(wait, viewer)
            except Error as error:
                troubled.append(error.code)
                raise

        monkeypatch.setattr(RunWait, "_look", look)
        monkeypatch.setattr("counterfoil.runs.handlers.wait.BACKSTOP_SECONDS", 0.2)
        with serving(shop) as served, ThreadPoolExecutor(1) as pool:

            def interrupted_wait(until):
                reply = pool.submit(served.post, "project.run", token, prompt="Refund A1")
                [run] = eventually(lambda: shop.runs.list(state="queued").items)
                database.stop()
                eventually(lambda: until(reply))
                database.start()
                shop.runs.wait(run.id)
                return run.id, reply.result(60)

            id, reply = interrupted_wait(lambda _: "database_unavailable" in troubled)
            assert (reply.json()["id"], reply.json()["state"], len(shop.effects())) == (id, "succeeded", 1)

            monkeypatch.setattr("counterfoil.runs.handlers.wait.OUTAGE_PATIENCE_SECONDS", 0.1)
            id, reply = interrupted_wait(Future.done)
            assert (reply.status_code, id in reply.json()["error"]["message"]) == (503, True)
            assert not any(part in reply.text for part in ("127.0.0.1", str(database.port), "postgres"))
        shop.close()

"""A process with several runs is killed at random, again and again, as they start, are approved or recover."""

import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sqlalchemy import select

from counterfoil import DidNotHappen, Happened, ToolContext
from counterfoil.kernel import crash_points
from counterfoil.runs.handlers.verify import verify_export
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.tables import runs
from counterfoil.testing import call, together
from tests.support.forking import CONTEXT, killed_doing
from tests.support.shop import MANAGERS
from tests.support.shop_tools import shop_file, tool_options

SCRIPT = [together(call("look_up", order="A1"), call("look_up", order="B2")), call("pay"), call("email"), "Done."]
FAILURES = ("repeated writes", "lost runs", "failed verifications")
AT_ONCE = 4


def _write(ctx, kind):
    with shop_file(f"{ctx.run_id}.{kind}").open("ab", buffering=0) as file:
        file.write(b".")


def _writes(path):
    return path.stat().st_size if path.exists() else 0


def find_payment(ctx):
    return Happened("paid") if _writes(shop_file(f"{ctx.run_id}.pay")) else DidNotHappen()


@tool_options(approval=MANAGERS, reconcile=find_payment)
def pay(ctx: ToolContext) -> str:
    """A write that needs approval, and has a status query."""
    ctx.record(request_id="r")
    _write(ctx, "pay")
    return "paid"


def email(ctx: ToolContext) -> str:
    """A write with no status query."""
    _write(ctx, "email")
    return "sent"


def kill_at_random(shop, kills, seed):
    """Half of the kills are at a boundary, and half at a moment, which may be in the middle of a commit or a tool."""
    rng, tally = random.Random(seed), Counter(dict.fromkeys(("kills", *FAILURES), 0))
    _prepare(shop)
    clock = shop.stop_the_clock()
    keys, begun, attempts = map(str, itertools.count()), {}, Counter()
    uncommitted = CONTEXT.RawValue("i")

    while (killing := tally["kills"] < kills) or begun:
        while killing and len(begun) < AT_ONCE:
            begun[next(keys)] = time.time()
        calls, rows = [], _rows_by_key(shop, begun)
        for key in list(begun):
            attempts[key] += 1
            assert attempts[key] < 200, f"a run is getting nowhere: {shop.kinds(rows[key])[-30:]}"
            if key in rows and State(rows[key].state).final:
                _judge(shop, rows[key].id, tally)
                _forget_holders(shop, before=min(begun.values()))
                del begun[key]
            else:
                calls.append(_next_call(shop, key, rows.get(key), tally))
        clock.advance("2m")  # Past the tools' time-out, so that "not found" can be believed.
        if not killing:
            _at_once(calls, shop)
            continue
        uncommitted.value, delay = 0, rng.choice([None, rng.uniform(0, 0.01)])
        work = partial(_counting_jobs, uncommitted, calls)
        # Some steps need several commits in a row, so the longer a run has been at it, the later a kill may come.
        boundary = rng.randint(1, 12 + max((attempts[key] for key in begun), default=0) // 2)
        if killed_doing(work, boundary, shop.root, now=clock(), delay=delay):
            tally["kills"] += 1
            tally["kills inside a commit"] += uncommitted.value > 0
            tally["kills with several jobs uncommitted"] += uncommitted.value > 1
    tally["failed verifications"] += not shop.verify().ok
    return tally


def finish_one_run(shop):
    clerk, manager = _prepare(shop)
    run = clerk.run("Refund A1", key="one", thread="one")
    manager.approvals.approve(id=run.approvals[0].id)
    assert clerk.runs.wait(id=run.id).output == "Done."


def _prepare(shop):
    shop.stock(more=[pay, email])
    shop.configure(SCRIPT, more="workers.max_attempts = 100")
    return shop.staff()


def _rows_by_key(shop, keys):
    with shop.services.store.read() as tx:
        return {row.thread: row for row in tx.execute(select(runs).where(runs.c.thread.in_(list(keys))))}


def _next_call(shop, key, row, tally):
    if row is None:
        return "clerk", "project.run", {"prompt": "Refund A1", "key": key, "thread": key}
    if row.state == "waiting":
        return "manager", "approvals.approve", {"id": shop.runs.show(id=row.id).approvals[0].id}
    if row.state == "held":
        tally["resolved by a person"] += 1
        verdict = {"happened" if _writes(shop.root / f"{row.id}.email") else "did_not_happen": True}
        unknown = shop.calls.show(id=shop.runs.show(id=row.id).unknown_calls[0])
        assert unknown.tool == "email", "a call with a status query needs no person"
        shop.calls.resolve(id=unknown.id, reason="Looked in the outbox", **verdict)
    return "clerk", "runs.wait", {"id": row.id}


def _judge(shop, id, tally):
    writes = [_writes(shop.root / f"{id}.{kind}") for kind in ("pay", "email")]
    tally["runs"] += 1
    tally["repeated writes"] += sum(count > 1 for count in writes)
    tally["lost runs"] += shop.runs.show(id=id).output != "Done." or 0 in writes
    tally["failed verifications"] += not verify_export("", shop.runs.export(id=id).content, shop.keys.public().ids).ok


def _forget_holders(shop, before):
    """Every victim looks through the lock files of the dead, and those that no run refers to would pile up."""
    for path in (shop.root / ".counterfoil/holders").glob("*"):
        if path.stat().st_mtime < before - 1:
            path.unlink()


def _at_once(calls, project):
    with ThreadPoolExecutor(AT_ONCE) as callers:
        for each in [callers.submit(project.as_user(user).call, name, **request) for user, name, request in calls]:
            each.result()


def _counting_jobs(uncommitted, calls, project):
    """Keeps, in memory that outlives this process, how many jobs have begun to write and are not yet committed.

    On SQLite they are all in one transaction. On PostgreSQL each has its own.
    """
    committer, by_thread = project._services.runtime.committer, {}
    submit = committer.submit

    def count(jobs):
        by_thread[threading.get_ident()] = jobs
        uncommitted.value = sum(by_thread.copy().values())

    def counted(work, *arguments, **options):
        def begin(tx):
            count(by_thread.get(threading.get_ident(), 0) + 1)
            return work(tx)

        future = submit(begin, *arguments, **options)
        future.add_done_callback(lambda _: count(0))
        return future

    committer.submit = counted
    crash_points.listeners.insert(0, lambda point: point == "after_commit" and count(0))
    _at_once(calls, project)

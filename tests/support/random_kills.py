"""Runs that are killed at random, several times each, whether starting, being approved or recovering."""

import random
from collections import Counter

from counterfoil import ToolContext
from counterfoil.runs.handlers.verify import verify_export
from counterfoil.testing import call, together
from tests.support.forking import killed_at
from tests.support.shop import MANAGERS, REFUND_A1
from tests.support.shop_tools import find_refund, note

SCRIPT = [together(call("look_up", order="A1"), call("look_up", order="B2")), REFUND_A1, call("email", to="a"), "Done."]


def email(ctx: ToolContext, to: str) -> str:
    """A write with no status query."""
    note("email", key=ctx.idempotency_key)
    return "sent"


def record_request(ctx):
    ctx.record(request_id="r")


def kill_at_random(shop, kills, seed):
    """Half of the kills are at a boundary, and half at a moment, which may be in the middle of a commit or a tool."""
    rng, tally = (
        random.Random(seed),
        Counter({"kills": 0, "repeated writes": 0, "lost runs": 0, "failed verifications": 0}),
    )
    shop.stock(approval=MANAGERS, reconcile=find_refund, before=record_request, more=[email])
    shop.configure(SCRIPT, more="workers.max_attempts = 100")
    clock = shop.stop_the_clock()
    clerk, _ = shop.staff()

    def attempt(user, operation, **request):
        clock.advance("2m")  # Past the tools' time-out, so that "not found" can be believed.
        delay = rng.choice([None, rng.uniform(0, 0.02)])
        tally["kills"] += killed_at(
            rng.randint(1, 14), shop.root, operation, request, now=clock(), user=user, delay=delay
        )

    while tally["kills"] < kills:
        (shop.root / "effects.jsonl").unlink(missing_ok=True)
        tally["runs"] += 1
        start = {"prompt": "Refund A1", "key": str(tally["runs"])}
        attempt("clerk", "project.run", **start)
        for _ in range(100):
            run = clerk.runs.start(**start)
            if run.state.final:
                break
            if run.approvals:
                attempt("manager", "approvals.approve", id=run.approvals[0].id)
            elif run.state == "held":
                tally["resolved by a person"] += 1
                verdict = {"happened" if shop.effects("email") else "did_not_happen": True}
                shop.calls.resolve(id=run.unknown_calls[0], reason="Looked in the outbox", **verdict)
            else:
                attempt("clerk", "runs.wait", id=run.id)
        writes = [len(shop.effects(kind)) for kind in ("refund", "email")]
        tally["repeated writes"] += sum(count > 1 for count in writes)
        tally["lost runs"] += run.output != "Done." or 0 in writes
        tally["failed verifications"] += not verify_export(
            "", shop.runs.export(id=run.id).content, shop.keys.public().ids
        ).ok
    tally["failed verifications"] += not shop.verify().ok
    return tally

"""The tools of a fleet's project. Each effect is a run's id, in a file of the `shop` folder that all workers share."""

import os
import signal
import time

from counterfoil import Approval, DidNotHappen, Happened, ToolContext, tool


def make_tools(shop, revision):
    def note(name, ctx):
        with (shop / name).open("a") as file:
            file.write(ctx.run_id + "\n")

    def wait_at_the_gate(ctx):
        note("begun", ctx)
        while not (shop / "gate").exists():
            time.sleep(0.02)

    def find(ctx: ToolContext):
        ledger = shop / "refunds"
        return Happened("found") if ledger.exists() and ctx.run_id in ledger.read_text() else DidNotHappen()

    @tool(reconcile=find, revision=revision)
    def refund(ctx: ToolContext, pause: float = 0) -> str:
        time.sleep(pause / 2)
        note("refunds", ctx)
        time.sleep(pause / 2)
        return f"revision {revision}"

    @tool(reconcile=find)
    def gated_refund(ctx: ToolContext) -> str:
        wait_at_the_gate(ctx)
        note("refunds", ctx)
        return "refunded"

    @tool(approval=Approval(ttl="24h"))
    def big_refund(ctx: ToolContext) -> str:
        note("refunds", ctx)
        return "refunded"

    @tool(effect="read")
    def look(ctx: ToolContext) -> str:
        wait_at_the_gate(ctx)
        return "seen"

    @tool(effect="read")
    def crash(ctx: ToolContext) -> str:
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGKILL)

    @tool(effect="read")
    def count(number: int) -> int:
        return number

    return [count, refund, gated_refund, big_refund, look, crash]

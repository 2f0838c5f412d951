"""The shop's tools, and the parts that tests vary them with. Every effect is a line in the shop's effects.jsonl."""

import inspect
import json
import os
import signal
import time
from contextvars import ContextVar, copy_context
from functools import wraps

from counterfoil import DidNotHappen, Happened, ToolContext, tool

_root = ContextVar("root")
"""The folder of the shop whose tool is running. Not a global, since a timed-out tool may outlive its test."""


def shop_file(name):
    return _root.get() / name


def note(kind, **what):
    with shop_file("effects.jsonl").open("a") as file:
        file.write(json.dumps({"kind": kind, **what}) + "\n")


def notes(kind, root=None):
    path = (root or _root.get()) / "effects.jsonl"
    lines = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return [line for line in lines if line["kind"] == kind]


def wait_for_file(name):
    while not shop_file(name).exists():
        time.sleep(0.01)


def find_refund(ctx):
    found = [line for line in notes("refund") if line["key"] == ctx.idempotency_key]
    return Happened({"refunded": found[0]["amount"]}) if found else DidNotHappen()


def reset_connection(ctx):
    raise ConnectionResetError("reset by peer")


def record_receipt_and_die(ctx, receipt_id):
    ctx.record(receipt_id=receipt_id)
    os.kill(os.getpid(), signal.SIGKILL)


def fail(ctx, error, **references):
    """For `partial`: record the references, if there are any, and raise the error."""
    if references:
        ctx.record(**references)
    raise error


def tool_options(**options):
    """Stands for `@tool(...)` on a function for `stock(more=...)`, which has to stay a function to be pickled."""

    def mark(function):
        function.options = options
        return function

    return mark


@tool_options(effect="read")
def look_up(order: str) -> dict:
    """Look up an order."""
    note("look_up", order=order)
    return {"order": order, "paid": 40}


def make_tools(root, *, before=None, after=None, more=(), default_currency="USD", **options):
    @tool_options(**options)
    def refund(ctx: ToolContext, order: str, amount: int, currency: str = default_currency) -> dict:
        """Refund an order."""
        if before:
            before(ctx)
        note("refund", order=order, amount=amount, currency=currency, key=ctx.idempotency_key, user=ctx.user)
        return (after and after(ctx)) or {"refunded": amount}

    return [_as_tool(root, function) for function in (look_up, *more, refund)]


def _as_tool(root, function):
    options = getattr(function, "options", {})
    callbacks = {name: _in_shop(root, options[name]) for name in ("check", "reconcile") if name in options}
    return tool(**options | callbacks)(_in_shop(root, function))


def _in_shop(root, function):
    def call(*arguments, **keywords):
        context = copy_context()
        context.run(_root.set, root)
        return context.run(function, *arguments, **keywords)

    async def call_async(*arguments, **keywords):
        _root.set(root)  # A task has a context of its own.
        return await function(*arguments, **keywords)

    return wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)

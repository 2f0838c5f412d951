"""A project with a refund tool, whose every effect is a line in a file that outlives any process."""

import json
import textwrap

from counterfoil.testing import call

PRELUDE = """\
import json, os, signal, threading, time
from pathlib import Path
from counterfoil import Approval, DidNotHappen, Happened, ToolContext, ToolError, tool

HERE = Path(__file__).parent

def note(kind, **what):
    with open(HERE / "effects.jsonl", "a") as file:
        file.write(json.dumps({"kind": kind, **what}) + "\\n")

def notes(kind):
    path = HERE / "effects.jsonl"
    lines = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return [line for line in lines if line["kind"] == kind]

def until(name):
    while not (HERE / name).exists():
        time.sleep(0.01)

def find_refund(ctx):
    found = [line for line in notes("refund") if line["key"] == ctx.idempotency_key]
    return Happened({"refunded": found[0]["amount"]}) if found else DidNotHappen()

@tool(effect="read")
def look_up(order: str) -> dict:
    "Look up an order."
    note("look_up", order=order)
    return {"order": order, "paid": 40}
"""

REFUND = """
@tool({options})
def refund(ctx: ToolContext, order: str, amount: int, currency: str = "USD") -> dict:
    "Refund an order."
    {before}
    note("refund", order=order, amount=amount, currency=currency, key=ctx.idempotency_key, user=ctx.user)
    {after}
    return {{"refunded": amount}}
"""

REFUND_A1 = call("refund", order="A1", amount=40)
MANAGERS = "approval=Approval(group='managers', ttl='24h')"


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


class Shop:
    """Attributes that it lacks are its world's."""

    def __init__(self, world):
        self.world = world
        self.stock()
        self.configure([REFUND_A1, "Done."])

    def __getattr__(self, name):
        return getattr(self.world, name)

    def stock(self, options="", *, before="pass", after="pass", more=""):
        """Write tools.py. `options` go in refund's decorator, and `before` and `after` around its effect."""
        refund = REFUND.format(options=options, before=before, after=after)
        self.write("tools.py", (PRELUDE + textwrap.dedent(more) + refund).encode())

    def configure(self, script=(), *, provider=None, model=None, agent=None, more=""):
        if provider is None:
            self.write("script.json", json.dumps(list(script)))
            model = {"api": "scripted", "script": "script.json", **(model or {})}
        else:
            model = {"api": "openai-chat", "model": "m", "base_url": provider.url, **(model or {})}
        tables = f"models.default = {toml(model)}\nagents.default = {toml(agent or {})}\n"
        self.write("counterfoil.toml", (tables + textwrap.dedent(more)).encode())

    def staff(self):
        """A clerk, and a manager who may approve what the clerk asks for."""
        self.users.add(name="clerk")
        self.users.add(name="manager", group=["managers"])
        return self.as_user("clerk"), self.as_user("manager")

    def effects(self, kind="refund"):
        path = self.root / "effects.jsonl"
        lines = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
        return [line for line in lines if line["kind"] == kind]

    def sent(self, run, number=None):
        """A run's request as JSON, by default its last."""
        number = number or self.kinds(run).count("model.requested")
        return json.loads(self.runs.request(id=run.id, number=number).body)

    def told(self, run):
        """The tool results in a run's last request."""
        return [message["content"] for message in self.sent(run)["messages"] if message["role"] == "tool"]

    def kinds(self, run):
        return [event.kind for event in self.runs.show(id=run.id).events]

    def killed(self, *arguments, at=1, point=None):
        """Run a command in a process that is really killed at a boundary."""
        before = f"from counterfoil.kernel.crash_points import kill_at; kill_at({at}, {point!r})"
        ran = self.process(*arguments, before=before)
        assert ran.status == -9, ran.stderr

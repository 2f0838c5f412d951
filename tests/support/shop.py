"""A project with a refund tool, whose every effect is a line in a file that outlives any process."""

import json
import textwrap

from counterfoil import Approval
from counterfoil.testing import call
from tests.support.shop_tools import make_tools, notes
from tests.support.tools_file import write_tools

REFUND_A1 = call("refund", order="A1", amount=40)
MANAGERS = Approval(group="managers", ttl="24h")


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

    def stock(self, **options):
        """Give the project `look_up`, the functions in `more`, and `refund`, whose `@tool` takes the other options.

        `before(ctx)` and `after(ctx)` run around the refund's effect. What `after` returns, if anything, is the result.
        """
        write_tools(self.root, make_tools, self.root, **options)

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
        return notes(kind, self.root)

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

"""A drill's child process: the user's project on a scratch store, with each tool call's return logged."""

import os
import sys
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Any

from counterfoil.admin.drill.trial_log import CallEnding, Ending, Orders, note
from counterfoil.app.application import services_with
from counterfoil.app.client.project import Project
from counterfoil.kernel import crash_points
from counterfoil.kernel.caller import Local
from counterfoil.kernel.clock import parse_duration, system_clock
from counterfoil.kernel.contract import Record
from counterfoil.kernel.errors import Conflict, Error
from counterfoil.project.folder import Folder
from counterfoil.runs.contract.runs import RunView
from counterfoil.runs.state.states import State
from counterfoil.tools.interface import Tool, ToolContext

_APPROVER = "drill approver"


class _Child:
    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self.skipped = timedelta()
        folder = Folder(orders.root, orders.working, orders.scratch / "data")
        self.services = services_with(
            orders.app, folder, clock=self.now, database_url=f"sqlite:///{folder.data / 'counterfoil.db'}"
        )
        self.services.toolbox.wrap = self.logged
        self.operator = Project(self.services, Local())
        self.user = self.operator.as_user(orders.user)

    def now(self) -> datetime:
        return system_clock() + self.skipped

    def logged(self, tool: Tool) -> Tool:
        def invoke(ctx: ToolContext) -> Any:
            result = tool.invoke(ctx)
            note(self.orders.scratch, "returned", ctx.call_id)
            return result

        async def invoke_async(ctx: ToolContext) -> Any:
            result = await tool.invoke(ctx)
            note(self.orders.scratch, "returned", ctx.call_id)
            return result

        return replace(tool, invoke=invoke_async if iscoroutinefunction(tool.invoke) else invoke)

    def obey(self) -> None:
        orders = self.orders
        if orders.finish == 0:
            for name in (orders.user, _APPROVER):
                with suppress(Conflict):
                    self.operator.users.add(name=name)
            self.operator.users.edit(name=orders.user, add_group=orders.groups)
        if orders.finish is not None:
            note(orders.scratch, "ended", self.finish(orders.finish).model_dump())
        if orders.verify:
            note(orders.scratch, "verified", self.operator.runs.verify().ok)
        if orders.kill is not None:
            crash_points.kill_at(orders.kill, last_words=partial(note, orders.scratch, "killed"))
            self.see_through(orders.kill)

    def finish(self, trial: int) -> Ending:
        boundaries: list[str] = []
        crash_points.listeners.append(boundaries.append)
        run = self.see_through(trial)
        crash_points.listeners.clear()
        if run.unknown_calls:
            # "Not found" is believed only after a tool's time-out, so skip to then, where a wrong answer would show.
            tools = self.operator.runs.context(id=run.id).manifest["tools"]
            self.skipped = max(parse_duration(tool["timeout"]) for tool in tools)
            self.user.runs.resume(id=run.id)
            run = self.see_through(trial)
        records = (self.user.calls.show(id=each.id) for each in self.user.calls.list(run=run.id, limit=1000).items)
        calls = [
            CallEnding(
                id=each.id,
                tool=each.tool,
                effect=each.effect,
                reconciled=each.reconciled,
                unknown=each.state == "unknown",
            )
            for each in records
            if each.tool and each.effect
        ]
        return Ending(trial=trial, state=run.state, detail=run.detail, boundaries=len(boundaries), calls=calls)

    def see_through(self, trial: int) -> RunView:
        """The key makes this start the trial's run or carry it on, whichever is needed."""
        run: RunView = self.user.run(**self.orders.start, key=f"trial {trial}")
        while run.state is State.WAITING:
            for approval in run.approvals:
                if approval.group:
                    self.operator.users.edit(name=_APPROVER, add_group=[approval.group])
                decider = self.operator.as_user(_APPROVER) if approval.group else self.user
                with suppress(Conflict):
                    decider.approvals.approve(id=approval.id, detach=True)
            run = self.user.runs.wait(id=run.id)
        return run


def main() -> None:
    """Fork a child for each line of orders, and answer with how it ended. Imports are then paid for once."""
    warm_up()
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a tool prints is no answer of ours.
            os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
            _obey(Orders.model_validate_json(line))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def warm_up() -> None:
    """Do what every run would otherwise do on first use. It starts no thread and opens no file, so a fork is safe."""
    for module in ("runs.handlers.decisions", "runs.handlers.show", "store.sqlite", "models.formats.registry"):
        import_module(f"counterfoil.{module}")
    models = [*Record.__subclasses__()]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.split(".")[1] in ("runs", "journal", "context", "project", "tools"):
            model.model_rebuild()


def _obey(orders: Orders) -> None:
    try:
        child = _Child(orders)
        with closing(child.services):
            child.obey()
    except Error as error:
        note(orders.scratch, "error", [type(error).__name__, error.code, error.message, error.hint])


if __name__ == "__main__":
    main()

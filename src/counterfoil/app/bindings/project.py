"""Binds `run` and `worker` to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app import contract
from counterfoil.app.binding import LazyModule, bind

if TYPE_CHECKING:
    from counterfoil.runs.handlers import control
    from counterfoil.workers import worker_command
else:
    control = LazyModule("counterfoil.runs.handlers.control")
    worker_command = LazyModule("counterfoil.workers.worker_command")

BINDINGS = (
    bind(contract.RUN, lambda app, ctx: control.run(app.runtime, ctx.caller, ctx.waiter, ctx.request)),
    bind(contract.WORKER, lambda app, ctx: worker_command.work(app.runtime, app.chores, ctx.request)),
)

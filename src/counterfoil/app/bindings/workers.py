"""Binds the operations on schedules to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app.binding import LazyModule, bind
from counterfoil.workers import contract

if TYPE_CHECKING:
    from counterfoil.workers import schedules
else:
    schedules = LazyModule("counterfoil.workers.schedules")

BINDINGS = (
    bind(contract.ADD_SCHEDULE, lambda app, ctx: schedules.add(ctx.tx, app.folder, app.keys, ctx.request)),
    bind(contract.LIST_SCHEDULES, lambda app, ctx: schedules.list_schedules(ctx.tx, ctx.request)),
    bind(contract.REMOVE_SCHEDULE, lambda app, ctx: schedules.remove(ctx.tx, app.keys, ctx.request)),
)

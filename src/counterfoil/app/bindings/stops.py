"""Binds the operations on stops to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app.binding import LazyModule, bind
from counterfoil.runs.contract.stops import ADD, LIST, RELEASE

if TYPE_CHECKING:
    from counterfoil.runs.handlers import stops
else:
    stops = LazyModule("counterfoil.runs.handlers.stops")

BINDINGS = (
    bind(ADD, lambda app, ctx: stops.add(app.runtime, ctx.caller, ctx.request)),
    bind(LIST, lambda app, ctx: stops.list_stops(ctx.tx, ctx.request)),
    bind(RELEASE, lambda app, ctx: stops.release(app.runtime, ctx.caller, ctx.waiter, ctx.request)),
)

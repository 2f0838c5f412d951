"""Binds the operations on procedures to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app.binding import LazyModule, bind
from counterfoil.procedures import contract

if TYPE_CHECKING:
    from counterfoil.procedures import add, start, versions
else:
    add = LazyModule("counterfoil.procedures.add")
    start = LazyModule("counterfoil.procedures.start")
    versions = LazyModule("counterfoil.procedures.versions")

BINDINGS = (
    bind(contract.ADD, lambda app, ctx: add.add(app.runtime, ctx.caller, app.operations, ctx.request)),
    bind(contract.LIST, lambda app, ctx: versions.list_procedures(ctx.tx, ctx.request)),
    bind(contract.SHOW, lambda app, ctx: versions.show(ctx.tx, ctx.request)),
    bind(
        contract.EVALUATE,
        lambda app, ctx: start.evaluate(app.runtime, ctx.caller, ctx.waiter, app.operations, ctx.request),
    ),
    bind(contract.PROMOTE, lambda app, ctx: versions.promote(ctx.tx, app.keys, ctx.request)),
    bind(contract.RETIRE, lambda app, ctx: versions.retire(ctx.tx, app.keys, ctx.request)),
    bind(contract.RUN, lambda app, ctx: start.run(app.runtime, ctx.caller, ctx.waiter, app.operations, ctx.request)),
)

"""Binds the retrieval evaluations to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app.binding import LazyModule, bind
from counterfoil.evals import contract

if TYPE_CHECKING:
    from counterfoil.evals import runner
else:
    runner = LazyModule("counterfoil.evals.runner")

BINDINGS = (
    bind(contract.KNOWLEDGE, lambda app, ctx: runner.knowledge(app.folder, app.scratch, ctx.observe, ctx.request)),
    bind(contract.MEMORY, lambda app, ctx: runner.memory(app.folder, app.scratch, ctx.observe, ctx.request)),
)

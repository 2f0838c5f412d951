"""Binds the operations that answer questions to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.answers import contract
from counterfoil.app.binding import LazyModule, bind

if TYPE_CHECKING:
    from counterfoil.answers import ask, start
else:
    ask = LazyModule("counterfoil.answers.ask")
    start = LazyModule("counterfoil.answers.start")

BINDINGS = (
    bind(contract.ASK, lambda app, ctx: ask.ask(ctx.call, ctx.begin, app.folder, app.evidence_sources, ctx.request)),
    bind(
        contract.STANDARD,
        lambda app, ctx: start.standard(
            app.runtime, ctx.caller, ctx.waiter, ctx.call, app.evidence_sources, ctx.request
        ),
    ),
    bind(
        contract.RLM,
        lambda app, ctx: start.rlm(app.runtime, ctx.caller, ctx.waiter, app.evidence_sources, ctx.request),
    ),
)

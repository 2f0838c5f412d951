"""Binds the operations that erase, and those on legal holds, to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app.binding import LazyModule, bind
from counterfoil.erasure import contract

if TYPE_CHECKING:
    from counterfoil.erasure import handlers, legal_holds, receipts, verification
else:
    handlers = LazyModule("counterfoil.erasure.handlers")
    legal_holds = LazyModule("counterfoil.erasure.legal_holds")
    receipts = LazyModule("counterfoil.erasure.receipts")
    verification = LazyModule("counterfoil.erasure.verification")

BINDINGS = (
    bind(contract.FORGET, lambda app, ctx: handlers.forget(app.runtime, ctx.caller, ctx.request)),
    bind(contract.REMOVE_DOCUMENT, lambda app, ctx: handlers.remove_document(app.runtime, ctx.caller, ctx.request)),
    bind(contract.ERASE_RUN, lambda app, ctx: handlers.erase_run(app.runtime, ctx.caller, ctx.request)),
    bind(
        contract.ERASE_USER,
        lambda app, ctx: handlers.erase_user(app.runtime, app.erasure_hooks.values(), ctx.caller, ctx.request),
    ),
    bind(contract.LIST, lambda app, ctx: receipts.list_receipts(ctx.tx, app.store, ctx.request)),
    bind(contract.SHOW, lambda app, ctx: verification.show(app.store, app.keys, app.folder, ctx.caller, ctx.request)),
    bind(contract.FINISH, lambda app, ctx: handlers.finish_now(app.runtime, ctx.caller)),
    bind(contract.ADD_HOLD, lambda app, ctx: legal_holds.add(ctx.tx, app.keys, ctx.request)),
    bind(contract.RELEASE_HOLD, lambda app, ctx: handlers.release_hold(app.runtime, ctx.caller, ctx.request)),
    bind(contract.LIST_HOLDS, lambda app, ctx: legal_holds.list_holds(ctx.tx, ctx.request)),
)

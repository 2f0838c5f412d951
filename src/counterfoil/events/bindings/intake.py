"""Binds the operations on proposals to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app.binding import LazyModule, bind
from counterfoil.events.extension import INTAKE, snapshots
from counterfoil.events.intake import contract

if TYPE_CHECKING:
    from counterfoil.events.intake import deletion, drafts, proposals, review, submission
else:
    deletion = LazyModule("counterfoil.events.intake.deletion")
    drafts = LazyModule("counterfoil.events.intake.drafts")
    proposals = LazyModule("counterfoil.events.intake.proposals")
    review = LazyModule("counterfoil.events.intake.review")
    submission = LazyModule("counterfoil.events.intake.submission")

BINDINGS = (
    bind(contract.DRAFT, lambda app, ctx: drafts.draft(ctx.request)),
    bind(contract.PREVIEW, lambda app, ctx: drafts.preview(snapshots(app), app.folder, ctx.request)),
    bind(contract.EXPORT, lambda app, ctx: drafts.export(ctx.request)),
    bind(
        contract.PREPARE,
        lambda app, ctx: submission.prepare(app.stores[INTAKE], snapshots(app), app.folder, ctx.caller, ctx.request),
    ),
    bind(
        contract.SUBMIT,
        lambda app, ctx: submission.submit(app.stores[INTAKE], snapshots(app), app.folder, ctx.caller, ctx.request),
    ),
    bind(contract.STATUS, lambda app, ctx: proposals.status(app.stores[INTAKE], app.folder, ctx.caller, ctx.request)),
    bind(
        contract.WITHDRAW, lambda app, ctx: deletion.withdraw(app.stores[INTAKE], app.folder, ctx.caller, ctx.request)
    ),
    bind(
        contract.REVIEW,
        lambda app, ctx: review.review(app.stores[INTAKE], app.store, app.folder, ctx.caller, ctx.request),
    ),
)

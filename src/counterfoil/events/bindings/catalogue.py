"""Binds the catalogue's operations to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app.binding import LazyModule, bind
from counterfoil.events.catalogue import contract
from counterfoil.events.extension import snapshots

if TYPE_CHECKING:
    from counterfoil.events.catalogue import agenda_planner, importer, lookups, question_answering
else:
    agenda_planner = LazyModule("counterfoil.events.catalogue.agenda_planner")
    importer = LazyModule("counterfoil.events.catalogue.importer")
    lookups = LazyModule("counterfoil.events.catalogue.lookups")
    question_answering = LazyModule("counterfoil.events.catalogue.question_answering")

BINDINGS = (
    bind(contract.IMPORT, lambda app, ctx: importer.import_events(snapshots(app), app.folder, ctx.request)),
    bind(contract.DISCOVER, lambda app, ctx: lookups.discover(snapshots(app), app.folder)),
    bind(contract.EVENTS, lambda app, ctx: lookups.events(snapshots(app), ctx.request)),
    bind(contract.EVENT, lambda app, ctx: lookups.event(snapshots(app), ctx.request)),
    bind(contract.AGENDA, lambda app, ctx: lookups.agenda(snapshots(app), ctx.request)),
    bind(contract.SPEAKERS, lambda app, ctx: lookups.speakers(snapshots(app), ctx.request)),
    bind(contract.TICKETS, lambda app, ctx: lookups.tickets(snapshots(app), ctx.request)),
    bind(contract.RECORDINGS, lambda app, ctx: lookups.recordings(snapshots(app), ctx.request)),
    bind(contract.PARTICIPATE, lambda app, ctx: lookups.participate(snapshots(app), app.folder, ctx.request)),
    bind(contract.SEARCH, lambda app, ctx: lookups.search(snapshots(app), ctx.request)),
    bind(contract.ASK, lambda app, ctx: question_answering.ask(snapshots(app), ctx.request)),
    bind(contract.PLAN, lambda app, ctx: agenda_planner.plan(snapshots(app), ctx.request)),
)

"""Binds the operations on memories to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app.binding import LazyModule, bind
from counterfoil.memory import contract

if TYPE_CHECKING:
    from counterfoil.memory import embedding_backfill, import_export, listing, recall, writer
else:
    embedding_backfill = LazyModule("counterfoil.memory.embedding_backfill")
    import_export = LazyModule("counterfoil.memory.import_export")
    listing = LazyModule("counterfoil.memory.listing")
    recall = LazyModule("counterfoil.memory.recall")
    writer = LazyModule("counterfoil.memory.writer")

BINDINGS = (
    bind(contract.ADD, lambda app, ctx: writer.add(ctx.tx, app.folder, app.scope_of_run, app.documents, ctx.request)),
    bind(
        contract.RECALL,
        lambda app, ctx: recall.recall(
            app.store,
            ctx.caller,
            app.indexes,
            app.columns,
            app.vectors,
            app.embedders,
            app.scope_of_run,
            app.documents,
            ctx.request,
        ),
    ),
    bind(contract.LIST, lambda app, ctx: listing.list_memories(ctx.tx, ctx.request)),
    bind(contract.SHOW, lambda app, ctx: listing.show(ctx.tx, ctx.request)),
    bind(contract.CONFLICTS, lambda app, ctx: listing.conflicts(ctx.tx, ctx.request)),
    bind(contract.RESOLVE, lambda app, ctx: listing.resolve(ctx.tx, ctx.request)),
    bind(
        contract.IMPORT,
        lambda app, ctx: import_export.import_lines(
            app.store, app.keys, ctx.caller, app.folder, ctx.observe, ctx.request
        ),
    ),
    bind(contract.EXPORT, lambda app, ctx: import_export.export(app.store, ctx.caller, ctx.request)),
    bind(
        contract.EMBED,
        lambda app, ctx: embedding_backfill.embed(
            app.store, ctx.caller, app.indexes, app.embedders, ctx.observe, ctx.request
        ),
    ),
)

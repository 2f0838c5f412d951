"""Binds the directory's operations to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app.binding import LazyModule, bind
from counterfoil.events.directory import contract
from counterfoil.events.extension import directory

if TYPE_CHECKING:
    from counterfoil.events.directory import importer, lookups
else:
    importer = LazyModule("counterfoil.events.directory.importer")
    lookups = LazyModule("counterfoil.events.directory.lookups")

BINDINGS = (
    bind(contract.IMPORT, lambda app, ctx: importer.import_tools(directory(app), app.folder, ctx.request)),
    bind(contract.DISCIPLINES, lambda app, ctx: lookups.disciplines(directory(app), ctx.request)),
    bind(contract.TOOLS, lambda app, ctx: lookups.tools(directory(app), ctx.request)),
    bind(contract.TOOL, lambda app, ctx: lookups.tool(directory(app), ctx.request)),
)

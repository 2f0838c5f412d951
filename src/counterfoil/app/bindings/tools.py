"""Binds `tools list` to its handler."""

from typing import TYPE_CHECKING

from counterfoil.app.binding import LazyModule, bind
from counterfoil.tools import contract

if TYPE_CHECKING:
    from counterfoil.tools import listing
else:
    listing = LazyModule("counterfoil.tools.listing")

BINDINGS = (
    bind(contract.LIST_TOOLS, lambda app, ctx: listing.list_tools(app.folder, app.toolbox, ctx.caller, ctx.request)),
)

"""Binds `serve`, `mcp` and `completion` to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app import contract
from counterfoil.app.binding import LazyModule, bind

if TYPE_CHECKING:
    from counterfoil.surfaces.cli import completion
    from counterfoil.surfaces.mcp import stdio_command
    from counterfoil.surfaces.server import serve_command
else:
    completion = LazyModule("counterfoil.surfaces.cli.completion")
    stdio_command = LazyModule("counterfoil.surfaces.mcp.stdio_command")
    serve_command = LazyModule("counterfoil.surfaces.server.serve_command")

BINDINGS = (
    bind(contract.SERVE, lambda app, ctx: serve_command.serve(app, ctx.observe, ctx.request)),
    bind(contract.MCP, lambda app, ctx: stdio_command.serve(app, ctx.credential, ctx.request)),
    bind(contract.COMPLETION, lambda app, ctx: completion.script(ctx.request)),
)

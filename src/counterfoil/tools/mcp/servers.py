"""A project's MCP servers: started on first use, kept between calls, and replaced when they die or change."""

import asyncio
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from counterfoil.kernel.errors import Error, Unavailable, missing_extra
from counterfoil.project.folder import Folder
from counterfoil.project.settings import McpSettings, ToolEffect
from counterfoil.tools import event_loop
from counterfoil.tools.interface import OutcomeUnknown, Tool, ToolContext, ToolError
from counterfoil.tools.mcp.config import Server, entry_digest, load_server
from counterfoil.tools.spec import ToolSpec

if TYPE_CHECKING:
    import mcp_types as types

    from counterfoil.tools.mcp.connection import Connection


class McpServers:
    """Its state is touched only on the event loop. Await its tools there, and call its methods from other threads."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._current: dict[str, Connection] = {}
        self._alive: set[Connection] = set()

    def entry_digest(self, server: str) -> str | None:
        """Of the server's entry as written, whatever its layout, or `None` if it has none. Starts nothing."""
        return entry_digest(self._folder, server)

    def tools(self, server: str, settings: McpSettings) -> list[Tool]:
        """What the server offers now. Raises `Invalid` for a fault in its entry, and otherwise `Unavailable`."""
        entry = load_server(self._folder, server)
        try:
            import_module("counterfoil.tools.mcp.connection")  # Slow, so it is done here and not on the shared loop.
        except ImportError:
            raise missing_extra("mcp", str(entry)) from None
        return [
            Tool(spec=_spec(entry, tool, settings), invoke=partial(self._invoke, entry, tool, settings))
            for tool in event_loop.run(self._list(entry, settings))
        ]

    def left_out(self, server: str) -> dict[str, str]:
        """Why each of the server's other tools could not be used when it was last asked, by the tool's full name."""

        async def look() -> dict[str, str]:
            connection = self._current.get(server)
            return {f"mcp:{server}.{name}": why for name, why in connection.left_out.items()} if connection else {}

        return event_loop.run(look())

    def close(self) -> None:
        """Returns once every server, and whatever it started, has ended."""
        if self._alive:
            event_loop.run(self._close())

    async def _invoke(self, server: Server, tool: "types.Tool", settings: McpSettings, ctx: ToolContext) -> Any:
        try:
            return await self._send(server, tool, settings, ctx)
        except ToolError as error:
            if ctx.resumed:  # This part was not sent, but the first was.
                raise OutcomeUnknown(
                    f"The call to {tool.name} was not carried on after its question. {error}"
                ) from None
            raise

    async def _send(self, server: Server, tool: "types.Tool", settings: McpSettings, ctx: ToolContext) -> Any:
        try:
            if self.entry_digest(server.name) != server.digest:
                raise ToolError(f"The entry for '{server.name}' in .mcp.json changed before the call was sent.")
        except Error as error:
            raise ToolError(str(error)) from None
        try:
            return await self._call(server, tool, settings, ctx)
        except asyncio.CancelledError:
            if not ctx.stop.is_set():
                raise
            raise OutcomeUnknown(f"{server} had not answered when the call to {tool.name} was stopped.") from None

    async def _list(self, server: Server, settings: McpSettings) -> "list[types.Tool]":
        while True:
            connection = self._connection(server, settings)
            worked_before = bool(connection.listed)
            try:
                with connection.in_use():
                    return await connection.list_tools()
            except Unavailable as error:
                # A kept connection may have died or lost its session unnoticed. Listing is safe to repeat.
                closed = self._current.get(server.name) is None
                if error.code != "mcp_unavailable" or not worked_before or closed:
                    raise

    async def _call(self, server: Server, tool: "types.Tool", settings: McpSettings, ctx: ToolContext) -> Any:
        connection = self._connection(server, settings)
        with connection.in_use():
            try:
                if not connection.listed:
                    await connection.list_tools()
            except Unavailable as error:
                raise ToolError(str(error)) from None
            except asyncio.CancelledError:
                if not ctx.stop.is_set():
                    raise
                raise ToolError(f"The call was stopped while the MCP server '{server.name}' was starting.") from None
            now = connection.listed.get(tool.name)
            if now is None or _spec(server, tool, settings).changes_in(_spec(server, now, settings)):
                raise ToolError(f"{server} changed or withdrew {tool.name} before the call was sent.")
            if ctx.cancelled:
                raise ToolError("The call was stopped before it was sent.")
            return await connection.call(tool, ctx)

    def _connection(self, server: Server, settings: McpSettings) -> "Connection":
        from counterfoil.tools.mcp.connection import Connection

        if old := self._current.get(server.name):
            if old.usable and (old.server, old.sampling) == (server, settings.sampling):
                return old
            old.retire()
        self._current[server.name] = new = Connection(server, settings.sampling, after=old)
        self._alive.add(new)
        new.life.add_done_callback(lambda _: self._alive.discard(new))
        return new

    async def _close(self) -> None:
        self._current.clear()
        closing = list(self._alive)
        for connection in closing:
            connection.close()
        await asyncio.gather(*(connection.life for connection in closing))


def _spec(server: Server, tool: "types.Tool", settings: McpSettings) -> ToolSpec:
    effect: ToolEffect = "write"
    if settings.trust_annotations and (hints := tool.annotations):
        effect = "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"
    return ToolSpec(
        name=f"mcp:{server.name}.{tool.name}",
        kind="mcp",
        description=tool.description or tool.title or "",
        input_schema=tool.input_schema,
        output_schema=tool.output_schema,
        effect=effect,
        binding=server.digest,
    )

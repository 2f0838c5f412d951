"""The handler of `counterfoil mcp`."""

import asyncio
import sys
from contextlib import closing, redirect_stdout
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from counterfoil.app.client.remote import Remote, credential_from_environment
from counterfoil.app.contract import McpEntry, ServeMcp
from counterfoil.app.dispatch import begin
from counterfoil.app.services import Services
from counterfoil.kernel.caller import Anonymous, Credential, Local
from counterfoil.kernel.errors import missing_extra
from counterfoil.project.settings import Settings
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.offered_operations import Switches


def serve(services: Services, credential: Credential, request: ServeMcp) -> McpEntry:
    """Returns when the client closes standard input."""
    assert isinstance(credential, Local)
    if request.print_config:
        return McpEntry(mcpServers={"counterfoil": _entry(services, credential, request)})
    if not find_spec("mcp"):
        raise missing_extra("mcp", "counterfoil mcp")
    chosen = {"mcp_operations": request.operation, "mcp_single_tool": request.single_tool}
    chosen["agents_may_decide"] = request.may_decide

    def settings() -> Settings:
        found = Settings() if request.url else services.folder.settings()
        server = found.server.model_copy(update={name: value for name, value in chosen.items() if value})
        return found.model_copy(update={"server": server})

    if request.url is None:
        local = AsyncDispatcher(
            partial(begin, services), settings, drives=True, watcher=lambda: services.runtime.watcher
        )
        _run(local, credential, bridged=False)
    else:
        with closing(Remote(request.url)) as remote:
            _run(AsyncDispatcher(remote.begin, settings), credential_from_environment(credential), bridged=True)
    return McpEntry(mcpServers={})


def _run(dispatcher: AsyncDispatcher, credential: Credential, *, bridged: bool) -> None:
    from mcp.server.stdio import stdio_server

    from counterfoil.surfaces.mcp import server
    from counterfoil.surfaces.mcp.request_context import Exchange
    from counterfoil.surfaces.mcp.sessions import Session
    from counterfoil.surfaces.mcp.subscriptions import Subscriptions

    def switches() -> Switches:
        """A bridge cannot see what its server has switched on, so it assumes that everything is."""
        known = Switches.of(dispatcher.settings())
        return replace(known, inference=True, configured=lambda table: True) if bridged else known

    async def run() -> None:
        if not isinstance(credential, Anonymous):
            await dispatcher.caller(credential)  # Reports a wrong user, token or address once, in the client's log.
        exchange = Exchange(credential, Session())
        methods = server.build(dispatcher, lambda ctx: exchange, switches, Subscriptions(dispatcher))
        async with stdio_server() as (read, write):
            await methods.run(read, write, methods.create_initialization_options())

    # The SDK takes the real standard output for itself, and sends whatever else is printed to standard error.
    with closing(dispatcher), redirect_stdout(sys.__stdout__):
        asyncio.run(run())


def _entry(services: Services, who: Local, request: ServeMcp) -> dict[str, Any]:
    """With this interpreter's path, since a desktop client has neither the shell's PATH nor its folder."""
    local = ["-C", str(services.folder.root), "--as", who.user, "--tenant", who.tenant]
    local += ["--app", services.app] if services.app else []
    arguments = ["-m", "counterfoil", "mcp", *(["--url", request.url] if request.url else local)]
    arguments += [word for pattern in request.operation for word in ("--operation", pattern)]
    arguments += ["--single-tool"] * request.single_tool + ["--may-decide"] * request.may_decide
    token = {"env": {"COUNTERFOIL_TOKEN": "${COUNTERFOIL_TOKEN}"}} if request.url else {}
    return {"command": sys.executable, "args": arguments, **token}

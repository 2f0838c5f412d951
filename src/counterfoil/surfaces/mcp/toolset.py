"""Lists the MCP tools that one caller may use, and dispatches calls to them."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from mcp import MCPError
from mcp_types import INVALID_PARAMS, CallToolResult, Tool

from counterfoil.app import registry
from counterfoil.kernel.caller import Anonymous, Caller, Credential
from counterfoil.kernel.errors import Invalid, suggest
from counterfoil.kernel.operation import AnyOperation, Verdict
from counterfoil.surfaces.mcp import results, tool_definitions
from counterfoil.surfaces.mcp.results import PendingRun
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.offered_operations import Switches, is_lookup, is_opt_in, open_to
from counterfoil.tools.contract import ToolView

DEFAULT_OPERATIONS = (
    "answers.ask",
    "knowledge.search",
    "knowledge.show",
    "memory.recall",
    "memory.add",
    *registry.FEATURED,
    "project.run",
    "runs.wait",
    "runs.cancel",
    "questions.answer",
)
_APPROVAL_OPERATIONS = ("approvals.list", "approvals.approve", "approvals.deny")
_GATEWAY_SCOPES = ("tools:read", "runs:read")


@dataclass(frozen=True)
class Toolset:
    dispatcher: AsyncDispatcher
    credential: Credential
    caller: Caller | None
    switches: Switches

    @classmethod
    async def open(cls, dispatcher: AsyncDispatcher, credential: Credential, switches: Switches) -> "Toolset":
        caller = None if isinstance(credential, Anonymous) else await dispatcher.caller(credential)
        return cls(dispatcher, credential, caller, switches)

    async def listed(self) -> list[Tool]:
        operations = list(self._operations().values())
        if self._single:
            return [tool_definitions.single(operations, self.switches)]
        ours = [
            tool_definitions.of_operation(each, self.switches, as_task=self._is_followed(each)) for each in operations
        ]
        return [*(tool_definitions.of_gateway(name, tool) for name, tool in (await self._gateway()).items()), *ours]

    async def supports_tasks(self, name: str) -> bool:
        listed = {tool.name: tool for tool in await self.listed()}
        if name not in listed:
            raise _no_such_tool()
        return listed[name].execution is not None

    async def call(self, name: str, arguments: dict[str, Any], key: str | None) -> CallToolResult | PendingRun:
        """A call that starts a run returns once the run is accepted. `key` is from the transport, if it has one."""
        operations = self._operations()
        if self._single and name == tool_definitions.SINGLE:
            return await self._call_operation(*_chosen(operations, arguments), key)
        if not self._single and name in operations:
            return await self._call_operation(operations[name], arguments, key)
        if not self._single and name in (gateway := await self._gateway()):
            return await self._call_gateway(gateway[name], arguments, key)
        raise _no_such_tool()

    async def _call_operation(
        self, operation: AnyOperation, arguments: dict[str, Any], key: str | None
    ) -> CallToolResult | PendingRun:
        fields, key = _take_key(arguments, key)
        if not (key or fields.get("key")) and tool_definitions.needs_key(operation, self.switches):
            hint = "Give `key` a new unique string for each action, and the same one when you send a request again."
            raise Invalid("invalid_request", f"{tool_definitions.name_of(operation)} needs a key.", hint)
        if self.holds("runs:read") and operation.name == "runs.wait":
            return PendingRun(run=(await self.dispatcher.call(self.credential, "runs.show", fields)).id, shape="run")
        if self._is_followed(operation) and isinstance(fields.get("detach"), bool | None):
            run = await self.dispatcher.call(self.credential, operation.name, fields | {"detach": True}, key=key)
            return PendingRun(run=run.id, shape="run", detached=fields.get("detach") is True)
        result = await self.dispatcher.call(self.credential, operation.name, fields, key=key)
        return results.of_view(result, failed=bool(operation.verdict and operation.verdict(result) is Verdict.FAILED))

    async def _call_gateway(self, tool: ToolView, arguments: dict[str, Any], key: str | None) -> PendingRun:
        if tool_definitions.takes_our_key(tool):
            arguments, key = _take_key(arguments, key)
        fields = {"name": tool.name, "arguments": arguments, "detach": True}
        if key is None and tool.effect != "read":
            fields["once_in"] = self.dispatcher.settings().server.mcp_repeat_window
        run = await self.dispatcher.call(self.credential, "tools.call", fields, key=key)
        return PendingRun(run=run.id, shape="outcome", repeated=key is None and run.repeated)

    @property
    def _single(self) -> bool:
        return self.dispatcher.settings().server.mcp_single_tool

    def holds(self, scope: str) -> bool:
        return self.caller is not None and self.caller.holds(scope)

    def _is_followed(self, operation: AnyOperation) -> bool:
        return operation.name == "project.run" and self.holds("runs:read")

    def _operations(self) -> dict[str, AnyOperation]:
        patterns = self.dispatcher.settings().server.mcp_operations

        def wanted(operation: AnyOperation) -> bool:
            if self._single and not (is_lookup(operation) or is_opt_in(operation)):
                return False
            if patterns is not None:
                return any(fnmatchcase(operation.name, pattern) for pattern in patterns)
            short = (*DEFAULT_OPERATIONS, *(_APPROVAL_OPERATIONS if self.switches.decisions else ()))
            return self._single or self.caller is None or is_opt_in(operation) or operation.name in short

        allowed = open_to(self.caller, self.dispatcher.operations)
        return {tool_definitions.name_of(each): each for each in allowed if wanted(each) and self.switches.allow(each)}

    async def _gateway(self) -> dict[str, ToolView]:
        may_call = any(each.name == "tools.call" for each in open_to(self.caller, self.dispatcher.operations))
        if not may_call or not all(map(self.holds, _GATEWAY_SCOPES)):
            return {}
        found: dict[str, ToolView] = {}
        taken, cursor = set(map(tool_definitions.name_of, self.dispatcher.operations.values())), None
        while True:
            page = await self.dispatcher.call(self.credential, "tools.list", {"limit": 1000, "cursor": cursor})
            for tool in page.items:
                if tool.kind in ("python", "http", "mcp"):
                    found["tool_" + tool.wire_name if tool.wire_name in taken else tool.wire_name] = tool
            if (cursor := page.next) is None:
                return found


def _no_such_tool() -> MCPError:
    return MCPError(INVALID_PARAMS, "There is no such tool, or none that you may call. See tools/list.")


def _take_key(arguments: dict[str, Any], key: str | None) -> tuple[dict[str, Any], str | None]:
    rest = dict(arguments)
    given = rest.pop(tool_definitions.KEY, None)
    if not isinstance(given, str | None):
        raise Invalid("invalid_key", f"{tool_definitions.KEY} must be a string.", "A UUID will do.")
    return rest, given or key


def _chosen(operations: dict[str, AnyOperation], arguments: dict[str, Any]) -> tuple[AnyOperation, dict[str, Any]]:
    by_name = {each.name: each for each in operations.values()}
    match arguments:
        case {"request": {"operation": str(name), **fields}, **rest} if not rest:
            if name in by_name:
                return by_name[name], dict(fields)  # type: ignore[arg-type]
            raise Invalid("unknown_operation", "That operation is not offered.", suggest(name, by_name))
    raise Invalid("invalid_request", "The tool takes one request.", 'Send {"request": {"operation": NAME, ...}}.')

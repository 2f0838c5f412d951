"""One connection to one MCP server, from its start to its end. Everything here runs on the shared event loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import Context
from importlib.metadata import version
from typing import Any, cast

import anyio
import mcp_types as types
from mcp import Client
from mcp.client.session import ClientRequestContext, ClientSession
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from counterfoil.kernel.errors import Unavailable
from counterfoil.kernel.text import prose
from counterfoil.tools.interface import Errored, OutcomeUnknown, ToolContext, ToolError
from counterfoil.tools.mcp.client_requests import DECLINED, ClientRequests, Round
from counterfoil.tools.mcp.config import Program, Server
from counterfoil.tools.mcp.results import value_of
from counterfoil.tools.mcp.sampling import Sampler, refusal
from counterfoil.tools.mcp.stdio import stdio_transport
from counterfoil.tools.mcp.streamable_http import http_transport, never_sent
from counterfoil.tools.mcp.tool_list_filter import usable_page
from counterfoil.tools.mcp.transport_state import Link
from counterfoil.tools.secret_masking import masked
from counterfoil.tools.waits import Ask

START_SECONDS = 60.0
LIST_SECONDS = 30.0
MAX_PAGES = 100
MAX_TOOLS = 1_000
MAX_ROUNDS = 10
"""How often, in one call, a server may come back for more input."""

IDEMPOTENCY_KEY = "counterfoil/idempotencyKey"

# SDKs also answer with these when a tool's own code, or the check of its result, raises after the effect.
_REJECTION_CODES = {types.INVALID_PARAMS, types.MISSING_REQUIRED_CLIENT_CAPABILITY}
_PAUSE_SECONDS = 0.25
_VERSION = version("counterfoil")

log = logging.getLogger("counterfoil.mcp")
# The SDK logs tracebacks for faults that are reported here. With no handler, Python would print them.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Connection:
    life: asyncio.Task[None]
    """Ends once the server has."""

    def __init__(self, server: Server, sampling: bool, after: "Connection | None") -> None:
        """Starts the server, once the connection that this one replaces has let go of its ports and locks."""
        self.server = server
        self.sampling = sampling
        self.listed: dict[str, types.Tool] = {}
        self.left_out: dict[str, str] = {}
        """Why each tool that the server offers, and that is not in `listed`, cannot be used."""
        self._state = Link()
        self._session: ClientSession | None = None
        self._failure = "was closed before it had started"
        self._settled = asyncio.Event()
        self._starting = anyio.CancelScope()
        self._retired = False
        self._users = 0
        self._one_at_a_time = asyncio.Lock()
        self._sampler: Sampler | None = None
        self._calls: list[ClientRequests] = []
        predecessor = after.life if after and after._state.ended.is_set() else None
        self.life = asyncio.create_task(
            self._live(predecessor), context=Context()
        )  # It outlives the call that began it.

    @property
    def usable(self) -> bool:
        return not self._retired and not self._state.ended.is_set()

    def retire(self) -> None:
        """Take no new work, and close once the calls in flight are over."""
        self._retired = True
        if not self._users:
            self.close()

    def close(self) -> None:
        self._state.ended.set()
        if self._session is None:
            self._starting.cancel()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self._retired:
                self.retire()

    async def list_tools(self) -> list[types.Tool]:
        """The server's tools as they are now, never from a cache. Raises `Unavailable`."""
        await self._settled.wait()
        if self._session is None:
            raise self._unavailable(self._failure)
        try:
            with anyio.fail_after(LIST_SECONDS):
                self.listed = await self._pages(self._session)
            self.left_out = {name: why for name, why in self.left_out.items() if name not in self.listed}
        except TimeoutError:
            self.retire()
            raise self._unavailable(f"did not list its tools within {LIST_SECONDS:g}s", "mcp_timeout") from None
        except (MCPError, ValidationError) as error:
            self.retire()
            raise self._unavailable(f"{self._explain(error)} when asked for its tools") from None
        return list(self.listed.values())

    async def call(self, tool: types.Tool, ctx: ToolContext) -> Any:
        """Call a tool that `list_tools` found. Raises `ToolError` only if the call certainly did not happen."""
        assert self._session is not None
        requests = ClientRequests(self.server, tool.name, ctx, sampling=self.sampling)
        sampler = requests.sampler
        # Before 2026-07-28, nothing in a request for sampling says which call caused it.
        alone = self.sampling and self._session.protocol_version not in MODERN_PROTOCOL_VERSIONS
        async with self._one_at_a_time if alone else nullcontext():
            if self._state.ended.is_set() or (alone and self._retired):
                raise ToolError(f"{self.server} was stopped before the call was sent. Try again.")
            self._sampler = sampler if alone else None
            self._calls.append(requests)
            try:
                result = await self._rounds(self._session, tool.name, ctx, requests)
            except asyncio.CancelledError:
                self.retire()  # It may be stuck, or may go on to ask for sampling in another run's call.
                raise
            finally:
                self._sampler = None
                self._calls.remove(requests)
                if sampler.failure:
                    raise sampler.failure
        return result if isinstance(result, Ask) else value_of(self.server, tool, result)

    async def _live(self, predecessor: asyncio.Task[None] | None) -> None:
        """The SDK's client must be entered and left by one task, so this one holds it open for the others."""
        state = self._state
        if predecessor:
            await asyncio.wait([predecessor])
        try:
            with self._starting:
                self._starting.deadline = anyio.current_time() + START_SECONDS
                async with self._client() as client:
                    self._starting.deadline = float("inf")
                    self._session = client.session
                    self._settled.set()
                    await state.ended.wait()
            if anyio.current_time() >= self._starting.deadline:
                self._failure = f"was not ready within {START_SECONDS:g}s"
        except Exception as error:
            self._failure = self._explain(error)
        finally:
            state.ended.set()
            self._settled.set()
        if self._session is None and (tail := self.server.secrets.hide(state.stderr.decode("utf-8", "replace"))):
            log.warning("%s wrote this before it failed:\n%s", self.server, prose(masked(tail)))

    def _client(self) -> Client:
        address, state = self.server.address, self._state
        return Client(
            stdio_transport(address, state) if isinstance(address, Program) else http_transport(address, state),
            client_info=types.Implementation(name="counterfoil", version=_VERSION),
            sampling_callback=self._sample if self.sampling else None,
            elicitation_callback=self._elicit,
            elicitation_capabilities=types.ElicitationCapability(form=types.FormElicitationCapability()),
            validate_tool_results=False,  # The run does, with a validator that no pattern can stall.
            cache=None,
            middleware=[self._filter_tools],
        )

    async def _filter_tools(
        self, message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]
    ) -> dict[str, Any]:
        """The SDK would refuse a whole page of tools for a fault in one of them."""
        result = await call_next(message)
        if message.method == "tools/list" and self._session and self._session.protocol_version:
            result, left_out = usable_page(result, self._session.protocol_version)
            self.left_out |= left_out
        return result

    async def _pages(self, session: ClientSession) -> dict[str, types.Tool]:
        tools: dict[str, types.Tool] = {}
        ambiguous = set()
        cursor = None
        for _ in range(MAX_PAGES):
            page = await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
            for tool in page.tools:
                if tools.setdefault(tool.name, tool) is not tool:
                    ambiguous.add(tool.name)
            if len(tools) > MAX_TOOLS:
                raise self._unavailable(f"lists more than {MAX_TOOLS:,} tools", "mcp_tools")
            # From 2026-07-28 an empty cursor is a cursor. Earlier servers often end with one.
            cursor = page.next_cursor
            if cursor is None or (not cursor and session.protocol_version not in MODERN_PROTOCOL_VERSIONS):
                self.left_out |= dict.fromkeys(ambiguous, "The server lists two tools of that name.")
                return {name: tool for name, tool in tools.items() if name not in ambiguous}
        raise self._unavailable(f"lists more than {MAX_PAGES} pages of tools", "mcp_tools")

    async def _rounds(
        self, session: ClientSession, name: str, ctx: ToolContext, requests: ClientRequests
    ) -> types.CallToolResult | Ask:
        """`Client.call_tool` is not used, since it sends a call again after some errors."""
        meta = cast(types.RequestParamsMeta, {IDEMPOTENCY_KEY: ctx.idempotency_key})
        round_ = Round()
        if ctx.resumed:
            if session.protocol_version not in MODERN_PROTOCOL_VERSIONS:  # It would take this for a new call.
                raise OutcomeUnknown(f"{self.server} can no longer carry on the call to {name}.")
            round_ = Round.model_validate(ctx.resumed.state)
            round_.take(ctx.resumed.answer)
        while not round_.forms:
            try:
                result = await session.call_tool(
                    name,
                    ctx.arguments,
                    input_responses=round_.responses or None,
                    request_state=round_.request_state,
                    meta=meta,
                    allow_input_required=True,
                )
            except (MCPError, ValidationError) as error:
                raise self._failed(name, error, begun=round_.number > 0) from None
            if isinstance(result, types.CallToolResult):
                return result
            if round_.number == MAX_ROUNDS:
                raise OutcomeUnknown(
                    f"{self.server} asked for more input over {MAX_ROUNDS} times in one call to {name}."
                )
            round_ = await requests.next_round(round_.number + 1, result)
            if not result.input_requests:
                await asyncio.sleep(_PAUSE_SECONDS)
        return round_.question()

    async def _elicit(self, context: ClientRequestContext, params: types.ElicitRequestParams) -> types.ElicitResult:
        """The request does not name its call. With several in flight, it might reach the wrong person."""
        return await self._calls[0].elicit(params) if len(self._calls) == 1 else DECLINED

    async def _sample(
        self, context: ClientRequestContext, params: types.CreateMessageRequestParams
    ) -> types.CreateMessageResult | types.ErrorData:
        return await self._sampler.sample(params) if self._sampler else refusal("No tool call is in progress.")

    def _failed(self, name: str, error: MCPError | ValidationError, *, begun: bool) -> Exception:
        cause = f"{self.server} {self._explain(error)}"
        code = error.code if isinstance(error, MCPError) else None
        if isinstance(error, ConnectionClosedError | SessionNotFoundError):
            self.retire()
        if not begun and (
            code == types.METHOD_NOT_FOUND or isinstance(error, SessionNotFoundError) or never_sent(error)
        ):
            return ToolError(f"{cause}, so {name} did not run.")
        if not begun and code in _REJECTION_CODES:
            grant = f" Only sampling can be granted, by sampling = true under [mcp.{self.server.name}]."
            return Errored(f"{cause}.{grant if code == types.MISSING_REQUIRED_CLIENT_CAPABILITY else ''}")
        unquoted = f"{self.server} {self._explain(error, quote=False)}"
        return OutcomeUnknown(f"{unquoted} during the call to {name}.", "" if unquoted == cause else f"{cause}.")

    def _explain(self, error: BaseException, *, quote: bool = True) -> str:
        """Completes the sentence "The server …". A library's own text may quote the entry, so it is not used."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if never_sent(error):
            return f"could not be reached ({type(error.__cause__).__name__})"
        if isinstance(error, ValidationError) or (isinstance(error, MCPError) and error.code == types.PARSE_ERROR):
            return "sent a malformed reply"
        if isinstance(error, ConnectionClosedError):
            return self._state.problem or "lost its connection"
        if not isinstance(error, MCPError):
            return self._state.problem or f"does not speak a supported revision of MCP ({type(error).__name__})"
        if self._state.problem and error.code not in _REJECTION_CODES:
            return self._state.problem
        said = f" ({masked(self.server.secrets.hide(error.message))})" if quote else ""
        return f"answered with error {error.code}{said}"

    def _unavailable(self, problem: str, code: str = "mcp_unavailable") -> Unavailable:
        by_hand = "run its command by hand" if isinstance(self.server.address, Program) else "see that it is running"
        return Unavailable(code, f"{self.server} {problem}.", f"Check its entry in .mcp.json, and {by_hand}.")

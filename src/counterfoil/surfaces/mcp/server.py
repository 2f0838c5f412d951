"""The MCP method handlers, shared by stdio and Streamable HTTP."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp import MCPError, Method
from mcp.server import Server
from mcp.server.context import CallNext, HandlerResult
from pydantic import ConfigDict

from counterfoil.kernel.caller import Anonymous
from counterfoil.kernel.errors import Error, Forbidden, Invalid, NotFound, Unauthenticated
from counterfoil.kernel.jsontext import well_formed
from counterfoil.runs.contract.runs import RunView
from counterfoil.runs.state.entries import CallDispatched, ModelRequested
from counterfoil.surfaces.mcp import resources, results, run_waiter, tasks
from counterfoil.surfaces.mcp.request_context import EARLIER_REVISION, Context, Exchange, RunWait, is_modern
from counterfoil.surfaces.mcp.results import PendingRun
from counterfoil.surfaces.mcp.sessions import Session, SessionState
from counterfoil.surfaces.mcp.subscriptions import Subscriptions, subscription_to
from counterfoil.surfaces.mcp.toolset import Toolset
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.offered_operations import Switches

WORK_SECONDS_BEFORE_A_TASK = 0.5
SECONDS_BEFORE_A_TASK = 5.0

_WORK_BEGINS = (CallDispatched.kind, ModelRequested.kind)
_INSTRUCTIONS = (
    "Every call is checked against your permissions and recorded. A call that needs a person's approval returns at "
    "once and says so: tell the user, and get its result later with runs_wait instead of making the call again."
)


class _Task(types.Result):
    model_config = ConfigDict(extra="allow")


class _TaskCreated(Exception):
    """Carries a task of 2025-11-25 past the SDK, which knows no such result for tools/call."""


def build(
    dispatcher: AsyncDispatcher,
    exchange_of: Callable[[Context], Exchange],
    switches: Callable[[], Switches],
    subscriptions: Subscriptions,
) -> Server[Any]:
    methods = _Methods(dispatcher, exchange_of, switches, subscriptions)
    server: Server[Any] = Server(
        "counterfoil",
        version=version("counterfoil"),
        instructions=_INSTRUCTIONS,
        on_list_tools=methods.list_tools,
        get_tool_input_schema=lambda name: None,  # No argument is mirrored in a header.
    )
    server.add_request_handler("tools/call", types.CallToolRequestParams, methods.call_tool)
    server.middleware.append(methods.translate)
    if dispatcher.public_only:
        return server
    for name, (params, handler) in resources.METHODS.items():
        server.add_request_handler(name, params, partial(methods.with_toolset, handler))
    server.add_request_handler("subscriptions/listen", types.SubscriptionsListenRequestParams, methods.listen)
    server.add_request_handler("resources/subscribe", types.SubscribeRequestParams, methods.subscribe)
    server.add_request_handler("resources/unsubscribe", types.UnsubscribeRequestParams, methods.unsubscribe)
    server.add_request_handler("logging/setLevel", types.SetLevelRequestParams, methods.set_level)
    server.extensions[tasks.EXTENSION] = {}
    server.add_request_handler("tasks/list", types.PaginatedRequestParams, methods.list_tasks)
    server.add_request_handler("tasks/result", types.GetTaskRequestParams, methods.task_result)
    for name in ("tasks/get", "tasks/update", "tasks/cancel"):
        server.add_method(Method(name, types.GetTaskRequestParams, _Task, name_param="taskId"), methods.one_task)
    return server


@dataclass(frozen=True)
class _Methods:
    dispatcher: AsyncDispatcher
    exchange_of: Callable[[Context], Exchange]
    switches: Callable[[], Switches]
    subscriptions: Subscriptions

    async def translate(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if ctx.method.startswith("tasks/") and ctx.request_id is not None and not self.dispatcher.public_only:
            tasks.require(ctx)
        try:
            result = await call_next(ctx)
        except _TaskCreated as answered:
            return dict(answered.args[0])
        except MCPError as error:
            if error.code == resources.NOT_FOUND and is_modern(ctx):
                raise MCPError(types.INVALID_PARAMS, error.message, error.data) from None
            raise
        except Error as error:
            theirs = isinstance(error, Invalid | NotFound | Unauthenticated | Forbidden)
            code = types.INVALID_PARAMS if theirs else types.INTERNAL_ERROR
            raise MCPError(code, well_formed(str(error)), {"code": error.code}) from None
        if (
            ctx.method in ("initialize", "server/discover")
            and isinstance(result, dict)
            and not self.dispatcher.public_only
        ):
            _correct_capabilities(result)
        return result

    async def list_tools(self, ctx: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        resources.reject_cursor(params)
        return types.ListToolsResult(tools=await (await self._toolset(ctx)).listed())

    async def call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> HandlerResult:
        exchange, toolset = self.exchange_of(ctx), await self._toolset(ctx)
        tasks_agreed = ctx.protocol_version == EARLIER_REVISION and not self.dispatcher.public_only
        asks_for_task = tasks_agreed and params.task is not None
        if asks_for_task and not await toolset.supports_tasks(params.name):
            raise MCPError(types.METHOD_NOT_FOUND, "That tool cannot be called as a task.")
        try:
            called = await toolset.call(params.name, params.arguments or {}, exchange.key)
        except Error as error:
            if asks_for_task:
                raise
            return results.of_error(error)
        if not isinstance(called, PendingRun):
            return called
        if asks_for_task:
            raise _TaskCreated({"task": tasks.task(ctx, await self._find_task(ctx, called.run))})
        if called.detached:
            return await run_waiter.answer(self.dispatcher, toolset.credential, called, None)
        if tasks.extension_declared(ctx) and params.name != "runs_wait":
            return await self._result_or_task(ctx, called)
        return await self._wait(ctx, called)

    async def one_task(self, ctx: Context, params: types.GetTaskRequestParams) -> Any:
        run = await self._find_task(ctx, params.task_id)
        if ctx.method == "tasks/cancel":
            return await tasks.cancel(ctx, self.dispatcher, self.exchange_of(ctx).credential, run)
        # No task asks for input, and the extension has a server ignore responses to what is not outstanding.
        return {} if ctx.method == "tasks/update" else tasks.detail(ctx, run)

    async def list_tasks(self, ctx: Context, params: types.PaginatedRequestParams) -> HandlerResult:
        return await tasks.page(ctx, self.dispatcher, self.exchange_of(ctx).credential, params.cursor)

    async def task_result(self, ctx: Context, params: types.GetTaskRequestParams) -> HandlerResult:
        run = await self._find_task(ctx, params.task_id)
        return results.dump(await self._wait(ctx, tasks.pending_of(run, as_task=True)), modern=False)

    async def with_toolset(self, handler: Callable[[Toolset, Any], Awaitable[Any]], ctx: Context, params: Any) -> Any:
        return await handler(await self._toolset(ctx), params)

    async def listen(self, ctx: Context, params: types.SubscriptionsListenRequestParams) -> HandlerResult:
        uris = params.notifications.resource_subscriptions or []
        return await self.subscriptions.listen(ctx, await self._toolset(ctx), uris)

    async def subscribe(self, ctx: Context, params: types.SubscribeRequestParams) -> types.EmptyResult:
        toolset = await self._toolset(ctx)
        subscription = await subscription_to(toolset, params.uri)
        session = await self._change(ctx, SessionState(subscriptions={params.uri: subscription}))
        if ctx.request is None:
            self.subscriptions.push(ctx, toolset.credential, session)
        return types.EmptyResult()

    async def unsubscribe(self, ctx: Context, params: types.UnsubscribeRequestParams) -> types.EmptyResult:
        if params.uri in (await self._session(ctx).state()).subscriptions:
            await self._change(ctx, SessionState(subscriptions={params.uri: None}))
        return types.EmptyResult()

    async def set_level(self, ctx: Context, params: types.SetLevelRequestParams) -> types.EmptyResult:
        await self._change(ctx, SessionState(level=params.level))
        return types.EmptyResult()

    async def _toolset(self, ctx: Context) -> Toolset:
        return await Toolset.open(self.dispatcher, self.exchange_of(ctx).credential, self.switches())

    async def _find_task(self, ctx: Context, id: str) -> RunView:
        return await tasks.find(self.dispatcher, self.exchange_of(ctx).credential, id)

    def _session(self, ctx: Context) -> Session:
        if (session := self.exchange_of(ctx).session) is None:
            raise MCPError(types.INVALID_REQUEST, "This needs the Mcp-Session-Id header that initialize gave.")
        return session

    async def _change(self, ctx: Context, change: SessionState) -> Session:
        session, credential = self._session(ctx), self.exchange_of(ctx).credential
        if not isinstance(credential, Anonymous):
            await self.dispatcher.spend(credential)
        await session.change(change)
        return session

    async def _result_or_task(self, ctx: Context, pending: PendingRun) -> HandlerResult:
        """It is the tool or the model that makes a call long. Time in the queue, or in starting, counts far less."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS_BEFORE_A_TASK) as limit:

                def shorten_timeout() -> None:
                    soon = asyncio.get_running_loop().time() + WORK_SECONDS_BEFORE_A_TASK
                    limit.reschedule(min(soon, limit.when() or soon))

                await self._follow(ctx, await self._new_wait(ctx, pending), shorten_timeout)
        run = await self._find_task(ctx, pending.run)
        return results.of_run(run, pending) if run.state.final else {"resultType": "task", **tasks.task(ctx, run)}

    async def _wait(self, ctx: Context, pending: PendingRun) -> types.CallToolResult:
        exchange, wait = self.exchange_of(ctx), await self._new_wait(ctx, pending)
        if exchange.resumable:
            exchange.deferred = wait
            return types.CallToolResult(content=[])
        return await run_waiter.answer(self.dispatcher, exchange.credential, pending, await self._follow(ctx, wait))

    async def _new_wait(self, ctx: Context, pending: PendingRun) -> RunWait:
        assert ctx.request_id is not None
        session, token = self.exchange_of(ctx).session, (ctx.meta or {}).get("progress_token")
        level = (await session.state()).level if session and not is_modern(ctx) else None
        return RunWait(request=ctx.request_id, progress_token=token, level=level, pending=pending)

    async def _follow(self, ctx: Context, wait: RunWait, on_work: Callable[[], None] = lambda: None) -> Error | None:
        """Tells the client of each event. Returns what cut that short, if anything did."""
        credential = self.exchange_of(ctx).credential
        try:
            async with aclosing(run_waiter.progress(self.dispatcher, credential, wait.pending)) as batches:
                async for events in batches:
                    for event in events:
                        if event.kind in _WORK_BEGINS:
                            on_work()
                        for notification in run_waiter.notifications(wait, event):
                            await ctx.session.send_notification(notification, ctx.request_id)
        except Error as error:
            return error
        return None


def _correct_capabilities(result: dict[str, Any]) -> None:
    """The SDK infers them from the handlers, for every revision alike."""
    capabilities = result["capabilities"]
    for each in ("tools", "prompts", "resources"):
        capabilities[each]["listChanged"] = False
    if "supportedVersions" in result:
        capabilities.pop("logging", None)  # 2026-07-28 asks new servers not to adopt it.
    elif result["protocolVersion"] == EARLIER_REVISION:
        capabilities["tasks"] = tasks.EARLIER_CAPABILITY

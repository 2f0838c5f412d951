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
from pydantic import ConfigDict, ValidationError

from counterfoil.kernel.caller import Anonymous
from counterfoil.kernel.errors import Error, Forbidden, Invalid, NotFound, Unauthenticated
from counterfoil.kernel.jsontext import well_formed
from counterfoil.runs.contract.questions import QuestionView
from counterfoil.runs.contract.runs import RunView
from counterfoil.runs.state.entries import CallDispatched, ModelRequested
from counterfoil.runs.state.states import UNFINISHED
from counterfoil.surfaces.mcp import elicitation, resources, results, run_waiter, tasks
from counterfoil.surfaces.mcp.elicitation import Elicitor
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


class _TaskParams(types.GetTaskRequestParams):
    input_responses: dict[str, Any] | None = None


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
        server.add_method(Method(name, _TaskParams, _Task, name_param="taskId"), methods.one_task)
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
        if is_modern(ctx) and params.request_state is not None:
            return await self._carry_on(ctx, elicitation.pending_in(params.request_state), params.input_responses or {})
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
        return await self._result_or_questions(ctx, called)

    async def one_task(self, ctx: Context, params: _TaskParams) -> Any:
        run = await self._find_task(ctx, params.task_id)
        if ctx.method == "tasks/cancel":
            return await tasks.cancel(ctx, self.dispatcher, self.exchange_of(ctx).credential, run)
        if ctx.method == "tasks/update":
            await self._take_answers(ctx, run, params.input_responses or {})
            return {}
        return tasks.detail(ctx, run, await self._to_ask(ctx, run))

    async def list_tasks(self, ctx: Context, params: types.PaginatedRequestParams) -> HandlerResult:
        return await tasks.page(
            ctx, self.dispatcher, self.exchange_of(ctx).credential, params.cursor, self._elicitor(ctx)
        )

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
        if run.state.final:
            return results.of_run(run, pending)
        return {"resultType": "task", **tasks.task(ctx, run, await self._to_ask(ctx, run))}

    async def _result_or_questions(self, ctx: Context, pending: PendingRun) -> HandlerResult:
        result = await self._wait(ctx, pending)
        if is_modern(ctx) and self._elicitor(ctx) and (result.structured_content or {}).get("state") in UNFINISHED:
            with suppress(Error):  # The result names the run, which an error would not.
                run = await self.dispatcher.call(self.exchange_of(ctx).credential, "runs.show", {"id": pending.run})
                if questions := await self._to_ask(ctx, run):
                    return elicitation.input_required(questions, pending)
        return result

    async def _carry_on(self, ctx: Context, pending: PendingRun, responses: dict[str, Any]) -> HandlerResult:
        """The call has come back with answers. Its run is there already, so nothing is started."""
        run, failure = await self._find_task(ctx, pending.run), None
        try:
            if await self._take_answers(ctx, run, responses):
                return await self._result_or_questions(ctx, pending)
        except Error as error:
            failure = error
        return await run_waiter.answer(self.dispatcher, self.exchange_of(ctx).credential, pending, failure)

    async def _take_answers(self, ctx: Context, run: RunView, responses: dict[str, Any]) -> bool:
        """`False` if the user declined one. A response to what is not outstanding is ignored."""
        elicitor = Elicitor(self.dispatcher, self.exchange_of(ctx).credential)
        taken = [await elicitor.answer(each.id, responses[each.id]) for each in run.questions if each.id in responses]
        return all(taken)

    def _elicitor(self, ctx: Context) -> Elicitor | None:
        """`None` if the client cannot be asked."""
        exchange, declared = self.exchange_of(ctx), elicitation.takes_forms(ctx.session.client_capabilities)
        if is_modern(ctx):
            return Elicitor(self.dispatcher, exchange.credential) if declared else None
        if ctx.request is not None:  # Over HTTP, only the session's id knows what the client declared.
            declared = exchange.resumable and exchange.session is not None and exchange.session.takes_forms
        return Elicitor(self.dispatcher, exchange.credential, exchange.session) if declared else None

    async def _to_ask(self, ctx: Context, run: RunView) -> list[QuestionView]:
        return await elicitor.to_ask(run) if (elicitor := self._elicitor(ctx)) else []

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
        ask_in = session.id if session and not is_modern(ctx) and self._elicitor(ctx) else None
        return RunWait(request=ctx.request_id, progress_token=token, level=level, pending=pending, ask_in=ask_in)

    async def _follow(self, ctx: Context, wait: RunWait, on_work: Callable[[], None] = lambda: None) -> Error | None:
        """Tells the client of each event. Returns what cut that short, if anything did."""
        credential, elicitor = self.exchange_of(ctx).credential, self._elicitor(ctx) if wait.ask_in else None
        asking: dict[str, asyncio.Task[None]] = {}
        try:
            async with aclosing(
                run_waiter.progress(self.dispatcher, credential, wait.pending, None, elicitor)
            ) as batches:
                async for events, question in batches:
                    if elicitor and question and question.id not in asking:
                        asking[question.id] = asyncio.create_task(_elicit(ctx, elicitor, question, wait.pending))
                    for event in events:
                        if event.kind in _WORK_BEGINS:
                            on_work()
                        for notification in run_waiter.notifications(wait, event):
                            await ctx.session.send_notification(notification, ctx.request_id)
        except Error as error:
            return error
        finally:
            for each in asking.values():  # It may have been answered elsewhere, or have expired.
                each.cancel()
        return None


async def _elicit(ctx: Context, elicitor: Elicitor, question: QuestionView, pending: PendingRun) -> None:
    response, request = None, elicitation.request(question, run_waiter.related(pending))
    with suppress(MCPError, ValidationError):
        response = await ctx.session.send_request(request, types.ElicitResult)
    await elicitor.answer_or_give_up(question.id, response)


def _correct_capabilities(result: dict[str, Any]) -> None:
    """The SDK infers them from the handlers, for every revision alike."""
    capabilities = result["capabilities"]
    for each in ("tools", "prompts", "resources"):
        capabilities[each]["listChanged"] = False
    if "supportedVersions" in result:
        capabilities.pop("logging", None)  # 2026-07-28 asks new servers not to adopt it.
    elif result["protocolVersion"] == EARLIER_REVISION:
        capabilities["tasks"] = tasks.EARLIER_CAPABILITY

"""Runs as tasks: the tasks extension on 2026-07-28, and the tasks of 2025-11-25."""

from collections.abc import Sequence
from typing import Any

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, MISSING_REQUIRED_CLIENT_CAPABILITY

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.errors import Conflict
from counterfoil.kernel.jsontext import well_formed
from counterfoil.runs.contract.questions import QuestionView
from counterfoil.runs.contract.runs import RunView
from counterfoil.runs.state.states import State
from counterfoil.surfaces.mcp import elicitation, results, run_waiter
from counterfoil.surfaces.mcp.request_context import EARLIER_REVISION, Context, is_modern
from counterfoil.surfaces.mcp.results import PendingRun
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.offered_operations import standing
from counterfoil.surfaces.shared.run_follower import find_run, has_overslept

EXTENSION = "io.modelcontextprotocol/tasks"
EARLIER_CAPABILITY: dict[str, Any] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
POLL_MILLISECONDS = 1000


def extension_declared(ctx: Context) -> bool:
    capabilities = ctx.session.client_capabilities
    return is_modern(ctx) and capabilities is not None and EXTENSION in (capabilities.extensions or ())


def require(ctx: Context) -> None:
    """Each revision has its own methods."""
    absent = ("tasks/list", "tasks/result") if is_modern(ctx) else ("tasks/update",)
    if ctx.method in absent or not (is_modern(ctx) or ctx.protocol_version == EARLIER_REVISION):
        raise MCPError(METHOD_NOT_FOUND, "Method not found", ctx.method)
    if is_modern(ctx) and not extension_declared(ctx):
        needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, f"Declare the extension {EXTENSION}.", needed)


def pending_of(run: RunView, *, as_task: bool = False) -> PendingRun:
    return PendingRun(run=run.id, shape="outcome" if run.kind == "call" else "run", as_task=as_task)


def task(ctx: Context, run: RunView, questions: Sequence[QuestionView] = ()) -> dict[str, Any]:
    """A run that waits is still `working`, unless it has `questions` that this client can ask its user."""
    failed = "completed" if is_modern(ctx) else "failed"  # The extension's `failed` is for protocol errors.
    ended = {State.SUCCEEDED: "completed", State.FAILED: failed, State.CANCELLED: "cancelled"}
    unit = "Ms" if is_modern(ctx) else ""
    return {
        "taskId": run.id,
        "status": ended.get(run.state, "input_required" if questions else "working"),
        "statusMessage": well_formed(standing(run)),
        "createdAt": run.created_at.isoformat(),
        "lastUpdatedAt": run.updated_at.isoformat(),
        f"ttl{unit}": None,
        f"pollInterval{unit}": POLL_MILLISECONDS,
    }


async def find(dispatcher: AsyncDispatcher, credential: Credential, id: str) -> RunView:
    """A caller's tasks are their own runs, by whole id: exactly those that `tasks/list` gives them."""
    run = await find_run(dispatcher, credential, id, retry=False)
    if run is None or run.owner != (await dispatcher.caller(credential)).name:
        raise MCPError(INVALID_PARAMS, "You have no such task.")
    if not run.state.stopped or has_overslept(run):
        dispatcher.ensure_driven(credential, run.id)
    return run


def detail(ctx: Context, run: RunView, questions: Sequence[QuestionView]) -> dict[str, Any]:
    described = task(ctx, run, questions)
    if is_modern(ctx) and questions:
        described["inputRequests"] = {
            each.id: elicitation.request(each).model_dump(mode="json", by_alias=True, exclude_none=True)
            for each in questions
        }
    if is_modern(ctx) and described["status"] == "completed":
        described["result"] = results.dump(results.of_run(run, pending_of(run)), modern=True)
    return described


async def cancel(ctx: Context, dispatcher: AsyncDispatcher, credential: Credential, run: RunView) -> dict[str, Any]:
    over = run.state.final
    try:
        if not over:
            run = await dispatcher.call(credential, "runs.cancel", {"id": run.id})
    except Conflict:
        over = True
    if is_modern(ctx):
        return {}
    if over:
        raise MCPError(INVALID_PARAMS, "The task has already ended.")
    # This revision answers only once the task is cancelled, and a write that is under way is first seen to its end.
    if not run.state.stopped:
        async for _ in run_waiter.progress(dispatcher, credential, pending_of(run)):
            pass
        run = await find(dispatcher, credential, run.id)
    if run.state is not State.CANCELLED:
        raise MCPError(INVALID_PARAMS if run.state.final else INTERNAL_ERROR, well_formed(standing(run)))
    return task(ctx, run)


async def page(
    ctx: Context,
    dispatcher: AsyncDispatcher,
    credential: Credential,
    cursor: str | None,
    elicitor: elicitation.Elicitor | None,
) -> dict[str, Any]:
    runs = await dispatcher.call(credential, "runs.recent", {"cursor": cursor})
    tasks = [task(ctx, run, await elicitor.to_ask(run) if elicitor else ()) for run in runs.items]
    return {"tasks": tasks, **({"nextCursor": runs.next} if runs.next else {})}

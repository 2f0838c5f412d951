"""Waits for the run that a request is to be answered with."""

from collections.abc import AsyncGenerator
from typing import get_args

import mcp_types as types
from mcp import MCPError

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.errors import Error
from counterfoil.kernel.jsontext import well_formed
from counterfoil.runs.contract.runs import RunEvent
from counterfoil.runs.state.states import State
from counterfoil.surfaces.mcp import results
from counterfoil.surfaces.mcp.request_context import Asked
from counterfoil.surfaces.mcp.results import Pending
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.run_follower import follow, look

_LEVELS = get_args(types.LoggingLevel)
_LEVEL_OF: dict[State | None, types.LoggingLevel] = {
    None: "debug",
    State.WAITING: "notice",
    State.RETRY_WAIT: "warning",
    State.HELD: "warning",
    State.FAILED: "error",
}

Notification = types.ProgressNotification | types.LoggingMessageNotification


async def progress(
    dispatcher: AsyncDispatcher, credential: Credential, pending: Pending, cursor: str | None = None
) -> AsyncGenerator[list[RunEvent], None]:
    """The run's events after `cursor`, until it has an answer or the server stops. A batch may be empty."""
    with await dispatcher.stream_seat(credential):
        async for page in follow(dispatcher, credential, pending.run, cursor):
            yield page.items
            if not page.next and pending.ready(page.state):
                return


def notifications(asked: Asked, event: RunEvent) -> list[Notification]:
    """A log message has no summary, since the protocol allows no personal data in one."""
    told: list[Notification] = []
    level, meta = _LEVEL_OF.get(event.state, "info"), _related(asked.pending)
    if asked.level and _LEVELS.index(level) >= _LEVELS.index(asked.level):
        data = {"run": asked.pending.run, **event.model_dump(mode="json", include={"seq", "at", "kind", "state"})}
        logged = types.LoggingMessageNotificationParams(level=level, logger="counterfoil.runs", data=data, _meta=meta)
        told.append(types.LoggingMessageNotification(params=logged))
    if (token := asked.progress_token) is not None:
        summary = well_formed(event.summary)
        step = types.ProgressNotificationParams(progress_token=token, progress=event.seq, message=summary, _meta=meta)
        told.append(types.ProgressNotification(params=step))
    return told


async def answer(
    dispatcher: AsyncDispatcher, credential: Credential, pending: Pending, trouble: Error | None
) -> types.CallToolResult:
    """From the run as it stands, with whatever cut the wait short.

    The run is accepted, so a call's answer is never only "try again". A task's result must be final, or else an error.
    """
    run = None
    try:
        run = await look(dispatcher, credential, "runs.show", {"id": pending.run})
    except Error as error:
        error.name_run(pending.run)
        trouble = error
    if pending.as_task and not (run and run.state.final):
        cause = well_formed(str(trouble or "The server is stopping."))
        raise MCPError(types.INTERNAL_ERROR, f"The wait ended before the task did. {cause} Ask for its result again.")
    result = results.of_run(run, pending) if run else types.CallToolResult(content=[], is_error=True)
    if trouble and not (run and run.state.final):
        result.content += results.of_error(trouble).content
    result.meta = _related(pending)
    return result


def _related(pending: Pending) -> dict[str, object] | None:
    return {"io.modelcontextprotocol/related-task": {"taskId": pending.run}} if pending.as_task else None

"""Waits for the run behind an MCP request, and turns its events into progress and log notifications."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import NamedTuple, get_args

import mcp_types as types
from mcp import MCPError

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.errors import Error
from counterfoil.kernel.jsontext import well_formed
from counterfoil.runs.contract.questions import QuestionView
from counterfoil.runs.contract.runs import RunEvent
from counterfoil.runs.state.states import State
from counterfoil.surfaces.mcp import results
from counterfoil.surfaces.mcp.elicitation import Elicitor
from counterfoil.surfaces.mcp.request_context import RunWait
from counterfoil.surfaces.mcp.results import PendingRun
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.run_follower import follow_waits, has_overslept, poll

_LEVELS = get_args(types.LoggingLevel)
_LEVEL_OF: dict[State | None, types.LoggingLevel] = {
    None: "debug",
    State.WAITING: "notice",
    State.RETRY_WAIT: "warning",
    State.HELD: "warning",
    State.FAILED: "error",
}

Notification = types.ProgressNotification | types.LoggingMessageNotification


class Batch(NamedTuple):
    events: list[RunEvent]
    question: QuestionView | None
    """The one that the client should now be asking its user. The wait goes on for as long as there is one."""


async def progress(
    dispatcher: AsyncDispatcher,
    credential: Credential,
    pending: PendingRun,
    cursor: str | None = None,
    elicitor: Elicitor | None = None,
) -> AsyncGenerator[Batch, None]:
    """The run's events after `cursor`, until it has an answer or the server stops. A batch may be empty."""
    with await dispatcher.stream_slot(credential):
        async for page, run in follow_waits(dispatcher, credential, pending.run, cursor):
            questions = await elicitor.to_ask(run) if elicitor and not page.next else []
            yield Batch(page.items, questions[0] if questions else None)
            if page.next or questions or (run and (run.state is not page.state or has_overslept(run))):
                continue
            if page.state.final or (not pending.as_task and (page.state.stopped or (run and run.questions))):
                return


def notifications(wait: RunWait, event: RunEvent) -> list[Notification]:
    """A log message has no summary, since the protocol allows no personal data in one."""
    messages: list[Notification] = []
    level, meta = _LEVEL_OF.get(event.state, "info"), related(wait.pending)
    if wait.level and _LEVELS.index(level) >= _LEVELS.index(wait.level):
        data = {"run": wait.pending.run, **event.model_dump(mode="json", include={"seq", "at", "kind", "state"})}
        logged = types.LoggingMessageNotificationParams(level=level, logger="counterfoil.runs", data=data, _meta=meta)
        messages.append(types.LoggingMessageNotification(params=logged))
    if (token := wait.progress_token) is not None:
        summary = well_formed(event.summary)
        step = types.ProgressNotificationParams(progress_token=token, progress=event.seq, message=summary, _meta=meta)
        messages.append(types.ProgressNotification(params=step))
    return messages


async def answer(
    dispatcher: AsyncDispatcher, credential: Credential, pending: PendingRun, failure: Error | None
) -> types.CallToolResult:
    """From the run as it stands, with whatever cut the wait short.

    The run is accepted, so a call's answer is never only "try again". A task's result must be final, or else an error.
    """
    run = None
    try:
        run = await poll(dispatcher, credential, "runs.show", {"id": pending.run})
    except Error as error:
        error.name_run(pending.run)
        failure = error
    if pending.as_task and not (run and run.state.final):
        cause = well_formed(str(failure or "The server is stopping."))
        raise MCPError(types.INTERNAL_ERROR, f"The wait ended before the task did. {cause} Ask for its result again.")
    result = results.of_run(run, pending) if run else types.CallToolResult(content=[], is_error=True)
    for id in run.output_attachments if run else ():
        with suppress(Error):  # It has been erased. The call's own result must still be given.
            found = await poll(dispatcher, credential, "runs.attachment", {"id": pending.run, "attachment": id})
            result.content.append(results.of_attachment(pending.run, found))
    if failure and not (run and run.state.final):
        result.content += results.of_error(failure).content
    result.meta = related(pending)
    return result


def related(pending: PendingRun) -> dict[str, object] | None:
    return {"io.modelcontextprotocol/related-task": {"taskId": pending.run}} if pending.as_task else None

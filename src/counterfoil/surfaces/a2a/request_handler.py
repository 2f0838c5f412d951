"""The A2A request handler: sends messages, and gets, lists, cancels and subscribes to tasks."""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import ExitStack, aclosing, contextmanager
from datetime import UTC
from typing import Any, NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.types import a2a_pb2 as pb
from a2a.utils import errors
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size

from counterfoil.kernel.caller import Anonymous, Credential
from counterfoil.kernel.contract import positional_fields
from counterfoil.kernel.errors import Conflict, Error, Forbidden, Unauthenticated, Unavailable, suggest
from counterfoil.runs.contract.runs import RunDetail, RunView
from counterfoil.runs.state.states import State
from counterfoil.store.transactions import Store
from counterfoil.surfaces.a2a import agent_card, message_conversion
from counterfoil.surfaces.a2a.errors import to_a2a_error
from counterfoil.surfaces.a2a.message_conversion import (
    STATES,
    IncomingMessage,
    explain,
    state_of,
    to_artifact,
    to_status,
    to_task,
)
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.event_store import SqlEventStore
from counterfoil.surfaces.shared.offered_operations import decides, needs_a_person
from counterfoil.surfaces.shared.responses import credential_of
from counterfoil.surfaces.shared.run_follower import find_run, follow_waits

REFUSAL = "counterfoil.refusal"
"""Where, in the request's scope, an error is left that A2A has no code for and that HTTP has a status for."""
_ENDED = "The task has ended, and takes no message. Start another in its context."
_STATE_NAMES = (*pb.TaskState.keys(), *pb.TaskState.values(), *map(str, pb.TaskState.values()))


class Handler(RequestHandler):
    def __init__(self, dispatcher: AsyncDispatcher, store: Store) -> None:
        self._dispatcher = dispatcher
        self._store = store

    @validate_request_params
    async def on_message_send(self, params: pb.SendMessageRequest, context: ServerCallContext) -> pb.Task | pb.Message:
        waits = not params.configuration.return_immediately
        with ExitStack() as slot:
            result = await self._accept(params, context, slot if waits else None)
            if isinstance(result, pb.Message):
                return result
            while waits and not _has_stopped(result):
                async for _ in self._updates(context, result, until=_has_stopped):
                    pass
                result = await self._find_run(context, result.id)
        return apply_history_length(to_task(result), params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: pb.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with ExitStack() as slot:
            result = await self._accept(params, context, slot)
            if isinstance(result, pb.Message):
                yield result
                return
            yield apply_history_length(to_task(result), params.configuration)
            if not (result.state.final or needs_a_person(result)):
                async with aclosing(self._updates(context, result, until=needs_a_person)) as updates:
                    async for update in updates:
                        yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: pb.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        run = await self._find_run(context, params.id)
        if run.state.final:
            raise errors.UnsupportedOperationError("The task has ended.")
        with ExitStack() as slot:
            await self._acquire_slot(context, slot)
            yield to_task(run)
            async with aclosing(self._updates(context, run, until=lambda _: False)) as updates:
                async for update in updates:
                    yield update

    @validate_request_params
    async def on_get_task(self, params: pb.GetTaskRequest, context: ServerCallContext) -> pb.Task:
        validate_history_length(params)
        return apply_history_length(to_task(await self._find_run(context, params.id)), params)

    @validate_request_params
    async def on_cancel_task(self, params: pb.CancelTaskRequest, context: ServerCallContext) -> pb.Task:
        run = await self._find_run(context, params.id)
        if run.state.final:
            raise errors.TaskNotCancelableError("The task has ended.")
        return to_task(await self._call(context, "runs.cancel", {"id": run.id}))

    @validate_request_params
    async def on_list_tasks(self, params: pb.ListTasksRequest, context: ServerCallContext) -> pb.ListTasksResponse:
        size = params.page_size if params.HasField("page_size") else 50
        validate_page_size(size)
        validate_history_length(params)
        await _check_status(context, params)
        states = [state for state, named in STATES.items() if named == params.status]
        if params.status == pb.TASK_STATE_INPUT_REQUIRED:
            states = [State.WAITING, State.HELD, State.RUNNING, State.RETRY_WAIT]
        if self._dispatcher.public_only:
            return pb.ListTasksResponse(page_size=size)
        since = params.status_timestamp_after.ToDatetime(UTC) if params.HasField("status_timestamp_after") else None
        fields = {"limit": size, "cursor": params.page_token or None, "thread": params.context_id or None}
        page = await self._call(context, "runs.recent", fields | {"state": states, "since": since})
        if params.status and not states:  # No run is ever rejected, for one.
            return pb.ListTasksResponse(page_size=size)
        runs = [run for run in page.items if params.status in (pb.TASK_STATE_UNSPECIFIED, state_of(run))]
        tasks = (to_task(run, artifacts=params.include_artifacts) for run in runs)
        return pb.ListTasksResponse(
            tasks=[apply_history_length(task, params) for task in tasks],
            next_page_token=page.next or "",
            page_size=size,
            total_size=page.total - (len(page.items) - len(runs)),
        )

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("There is no extended agent card.")

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _accept(
        self, params: pb.SendMessageRequest, context: ServerCallContext, slot: ExitStack | None
    ) -> RunDetail | pb.Message:
        """Act on a message, without waiting for any run. A caller that will wait must first get a stream slot."""
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        incoming, message = message_conversion.read(params), params.message
        if message.task_id:
            if incoming.attachments:
                raise errors.ContentTypeNotSupportedError("A file goes with the message that starts a task.")
            await self._acquire_slot(context, slot)
            return await self._follow_up(context, message, incoming)
        skill = incoming.skill or agent_card.default_skill(
            self._dispatcher, anonymous=isinstance(_credential(context), Anonymous)
        )
        if skill not in agent_card.agents(self._dispatcher):
            return message_conversion.reply(await self._call_skill(context, skill, incoming), params)
        if incoming.arguments:
            raise errors.ContentTypeNotSupportedError("An agent takes text, images and PDFs, and no arguments.")
        await self._acquire_slot(context, slot)
        fields = {
            "prompt": incoming.text or "\n".join(each.description for each in incoming.attachments),
            "attachments": incoming.attachments,
            "agent": skill.removeprefix(agent_card.AGENT),
            "thread": message.context_id or None,
        }
        return await self._find_run(context, (await self._call(context, "runs.start", fields, incoming.key)).id)

    async def _follow_up(self, context: ServerCallContext, message: pb.Message, incoming: IncomingMessage) -> RunDetail:
        run = await self._find_run(context, message.task_id)
        if message.context_id not in ("", message_conversion.context_of(run)):
            raise errors.InvalidParamsError("That task is in another context.")
        if incoming.skill is None or incoming.skill in agent_card.agents(self._dispatcher):
            await self._answer_or_add(context, run, incoming)
        elif run.state.final:
            raise errors.UnsupportedOperationError(_ENDED)
        else:
            await self._call_skill(context, incoming.skill, incoming)
        return await self._find_run(context, run.id)

    async def _answer_or_add(self, context: ServerCallContext, run: RunDetail, incoming: IncomingMessage) -> None:
        """What a message is for is settled when it first comes. Sent again, it never answers a later question."""
        if incoming.arguments:
            raise errors.ContentTypeNotSupportedError("An agent takes text, and no arguments.")
        store, name = SqlEventStore(self._dispatcher, self._store, _credential(context)), f"{run.id}/{incoming.key}"
        with _translating(context):
            if not run.state.final:
                await self._dispatcher.spend(_credential(context), "messages")
                await store.put(name, 0, (run.questions[0].id if run.questions else run.id).encode())
            if not (target := (await store.get(name)).get(0)):
                raise errors.UnsupportedOperationError(_ENDED)
            operation = "runs.send" if target.decode() == run.id else "questions.answer"
            fields: dict[str, Any] = {"id": target.decode(), "text": incoming.text}
            fields |= {} if operation == "runs.send" else {"detach": True}
            try:
                await self._dispatcher.call(_credential(context), operation, fields, key=incoming.key)
            except Conflict as error:
                if error.code == "run_finished":
                    raise errors.UnsupportedOperationError(_ENDED) from None
                raise

    async def _call_skill(self, context: ServerCallContext, skill: str, incoming: IncomingMessage) -> Any:
        offered = agent_card.operations(self._dispatcher)
        if skill not in offered:
            known = [*offered, *agent_card.agents(self._dispatcher)]
            raise errors.InvalidParamsError(f"There is no such skill. {suggest(skill, known)}")
        if incoming.attachments:
            raise errors.ContentTypeNotSupportedError("Only an agent takes a file.")
        operation, fields = offered[skill], incoming.arguments
        if incoming.text and not fields:
            if not (names := positional_fields(operation.request)):
                raise errors.ContentTypeNotSupportedError("That skill takes a data part, and no text.")
            fields = {names[0]: incoming.text}
        if decides(operation) and "detach" in operation.request.model_fields:
            fields = {"detach": True, **fields}
        return await self._call(context, skill, fields, None if "key" in fields else incoming.key)

    async def _updates(
        self, context: ServerCallContext, run: RunDetail, *, until: Callable[[RunView], bool]
    ) -> AsyncGenerator[Event]:
        """One for each change of state in the journal, so that every stream has the same ones in the same order.

        A question that is asked while the run goes on running gets one too.
        """
        ids: dict[str, Any] = {"task_id": run.id, "context_id": message_conversion.context_of(run)}
        state, told = run.state, {each.id for each in run.questions}
        with _translating(context):
            async for page, now in follow_waits(
                self._dispatcher, _credential(context), run.id, str(run.events[-1].seq)
            ):
                for event in page.items:
                    if event.state is None or event.state is state:
                        continue
                    state, text, current = event.state, None, False
                    if state.stopped:
                        run = await self._find_run(context, run.id)
                        current = run.state is state
                        text = explain(run) if current else event.summary
                    if state is State.SUCCEEDED:
                        yield pb.TaskArtifactUpdateEvent(artifact=to_artifact(run), last_chunk=True, **ids)
                    named = state_of(run) if current else STATES[state]
                    yield pb.TaskStatusUpdateEvent(status=to_status(run, named, event.at, text), **ids)
                    told |= {each.id for each in run.questions if current}
                    if state.final or (current and until(run)):
                        return
                if now and now.state is state and (asked := {each.id for each in now.questions}) - told:
                    told |= asked
                    yield pb.TaskStatusUpdateEvent(status=to_task(now).status, **ids)
                    if until(now):
                        return
            hint = "The task goes on. Ask for it again when a server is up."
            raise Unavailable("server_stopping", f"The server stopped while waiting for {run.id}.", hint)

    async def _acquire_slot(self, context: ServerCallContext, slot: ExitStack | None) -> None:
        if slot is not None and not self._dispatcher.public_only:
            with _translating(context):
                slot.enter_context(await self._dispatcher.stream_slot(_credential(context)))

    async def _find_run(self, context: ServerCallContext, id: str) -> RunDetail:
        with _translating(context):
            run = await find_run(self._dispatcher, _credential(context), id, retry=True)
        if run is None:
            raise errors.TaskNotFoundError
        return run

    async def _call(self, context: ServerCallContext, name: str, fields: dict[str, Any], key: str | None = None) -> Any:
        with _translating(context):
            return await self._dispatcher.call(_credential(context), name, fields, key=key)


def _has_stopped(run: RunView) -> bool:
    """A request that blocks is not kept open for a timer or an event, which may be a month away."""
    return run.state.stopped or needs_a_person(run)


def _credential(context: ServerCallContext) -> Credential:
    return credential_of(context.state["request"])


async def _check_status(context: ServerCallContext, params: pb.ListTasksRequest) -> None:
    """The SDK reads a state that it does not know, or params that are a list, as no filter at all."""
    request = context.state["request"]
    written = ((await request.json()).get("params") or {}) if "method" in context.state else request.query_params
    if not isinstance(written, Mapping) or (written.get("status") or params.status) not in _STATE_NAMES:
        raise errors.InvalidParamsError("The params are an object, whose status is the name of a task state.")


@contextmanager
def _translating(context: ServerCallContext) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if isinstance(error, Unauthenticated | Forbidden | Unavailable):
            context.state["request"].scope[REFUSAL] = error
        raise to_a2a_error(error) from None

"""The protocol's operations."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import ExitStack, aclosing, contextmanager, suppress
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
from counterfoil.kernel.errors import Error, Forbidden, Invalid, NotFound, Unauthenticated, Unavailable, suggest
from counterfoil.runs.contract.runs import RunDetail
from counterfoil.runs.state.states import State
from counterfoil.surfaces.a2a import agent_card, message_conversion
from counterfoil.surfaces.a2a.errors import translated
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.offered_operations import decides
from counterfoil.surfaces.shared.run_follower import follow, look

REFUSAL = "counterfoil.refusal"
"""Where, in the request's scope, an error is left that A2A has no code for and that HTTP has a status for."""
_STATE_NAMES = (*pb.TaskState.keys(), *pb.TaskState.values(), *map(str, pb.TaskState.values()))


class Handler(RequestHandler):
    def __init__(self, dispatcher: AsyncDispatcher) -> None:
        self._dispatcher = dispatcher

    @validate_request_params
    async def on_message_send(self, params: pb.SendMessageRequest, context: ServerCallContext) -> pb.Task | pb.Message:
        waits = not params.configuration.return_immediately
        with ExitStack() as seat:
            taken = await self._take(params, context, seat if waits else None)
            if isinstance(taken, pb.Message):
                return taken
            while waits and not taken.state.stopped:
                async for _ in self._updates(context, taken, to_the_end=False):
                    pass
                taken = await self._run(context, taken.id)
        return apply_history_length(message_conversion.task(taken), params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: pb.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with ExitStack() as seat:
            taken = await self._take(params, context, seat)
            if isinstance(taken, pb.Message):
                yield taken
                return
            yield apply_history_length(message_conversion.task(taken), params.configuration)
            if not taken.state.stopped:
                async with aclosing(self._updates(context, taken, to_the_end=False)) as updates:
                    async for update in updates:
                        yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: pb.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        run = await self._run(context, params.id)
        if run.state.final:
            raise errors.UnsupportedOperationError("The task has ended.")
        with ExitStack() as seat:
            await self._sit(context, seat)
            yield message_conversion.task(run)
            async with aclosing(self._updates(context, run, to_the_end=True)) as updates:
                async for update in updates:
                    yield update

    @validate_request_params
    async def on_get_task(self, params: pb.GetTaskRequest, context: ServerCallContext) -> pb.Task:
        validate_history_length(params)
        return apply_history_length(message_conversion.task(await self._run(context, params.id)), params)

    @validate_request_params
    async def on_cancel_task(self, params: pb.CancelTaskRequest, context: ServerCallContext) -> pb.Task:
        run = await self._run(context, params.id)
        if run.state.final:
            raise errors.TaskNotCancelableError("The task has ended.")
        return message_conversion.task(await self._call(context, "runs.cancel", {"id": run.id}))

    @validate_request_params
    async def on_list_tasks(self, params: pb.ListTasksRequest, context: ServerCallContext) -> pb.ListTasksResponse:
        size = params.page_size if params.HasField("page_size") else 50
        validate_page_size(size)
        validate_history_length(params)
        await _check_status(context, params)
        states = [state for state, named in message_conversion.STATES.items() if named == params.status]
        if self._dispatcher.public_only:
            return pb.ListTasksResponse(page_size=size)
        since = params.status_timestamp_after.ToDatetime(UTC) if params.HasField("status_timestamp_after") else None
        fields = {"limit": size, "cursor": params.page_token or None, "thread": params.context_id or None}
        page = await self._call(context, "runs.recent", fields | {"state": states, "since": since})
        if params.status and not states:  # No run is ever rejected, for one.
            return pb.ListTasksResponse(page_size=size)
        tasks = (message_conversion.task(run, artifacts=params.include_artifacts) for run in page.items)
        return pb.ListTasksResponse(
            tasks=[apply_history_length(task, params) for task in tasks],
            next_page_token=page.next or "",
            page_size=size,
            total_size=page.total,
        )

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("There is no extended agent card.")

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _take(
        self, params: pb.SendMessageRequest, context: ServerCallContext, seat: ExitStack | None
    ) -> RunDetail | pb.Message:
        """Act on a message, without waiting for any run. One who will wait takes a seat first, or nothing is done."""
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        said, message = message_conversion.read(params), params.message
        if message.task_id:
            await self._sit(context, seat)
            return await self._follow_up(context, message, said)
        skill = said.skill or agent_card.default_skill(
            self._dispatcher, anonymous=isinstance(_credential(context), Anonymous)
        )
        if skill not in agent_card.agents(self._dispatcher):
            return message_conversion.reply(await self._operate(context, skill, said), params)
        if said.arguments:
            raise errors.ContentTypeNotSupportedError("An agent takes text only.")
        await self._sit(context, seat)
        fields = {
            "prompt": said.text,
            "agent": skill.removeprefix(agent_card.AGENT),
            "thread": message.context_id or None,
        }
        return await self._run(context, (await self._call(context, "runs.start", fields, said.key)).id)

    async def _follow_up(
        self, context: ServerCallContext, message: pb.Message, said: message_conversion.Said
    ) -> RunDetail:
        run = await self._run(context, message.task_id)
        if message.context_id not in ("", message_conversion.context_of(run)):
            raise errors.InvalidParamsError("That task is in another context.")
        if run.state not in (State.WAITING, State.HELD):
            raise errors.UnsupportedOperationError("The task takes no message now. Start another in its context.")
        if said.skill is None or said.skill in agent_card.agents(self._dispatcher):
            return run
        await self._operate(context, said.skill, said)
        return await self._run(context, run.id)

    async def _operate(self, context: ServerCallContext, skill: str, said: message_conversion.Said) -> Any:
        offered = agent_card.operations(self._dispatcher)
        if skill not in offered:
            known = [*offered, *agent_card.agents(self._dispatcher)]
            raise errors.InvalidParamsError(f"There is no such skill. {suggest(skill, known)}")
        operation, fields = offered[skill], said.arguments
        if said.text and not fields:
            if not (names := positional_fields(operation.request_model)):
                raise errors.ContentTypeNotSupportedError("That skill takes a data part, and no text.")
            fields = {names[0]: said.text}
        if decides(operation) and "detach" in operation.request_model.model_fields:
            fields = {"detach": True, **fields}
        return await self._call(context, skill, fields, None if "key" in fields else said.key)

    async def _updates(self, context: ServerCallContext, run: RunDetail, *, to_the_end: bool) -> AsyncGenerator[Event]:
        """One for each change of state in the journal, so that every stream has the same ones in the same order."""
        where: dict[str, Any] = {"task_id": run.id, "context_id": message_conversion.context_of(run)}
        state = run.state
        with _translating(context):
            async for page in follow(self._dispatcher, _credential(context), run.id, str(run.events[-1].seq)):
                for event in page.items:
                    if event.state is None or event.state is state:
                        continue
                    state, text = event.state, None
                    if state.stopped:
                        run = await self._run(context, run.id)
                        text = message_conversion.explain(run) if run.state is state else event.summary
                    if state is State.SUCCEEDED:
                        yield pb.TaskArtifactUpdateEvent(
                            artifact=message_conversion.artifact(run), last_chunk=True, **where
                        )
                    yield pb.TaskStatusUpdateEvent(
                        status=message_conversion.status(run, state, event.at, text), **where
                    )
                    if state.final or (state.stopped and not to_the_end):
                        return
            hint = "The task goes on. Ask for it again when a server is up."
            raise Unavailable("server_stopping", f"The server stopped while waiting for {run.id}.", hint)

    async def _sit(self, context: ServerCallContext, seat: ExitStack | None) -> None:
        if seat is not None and not self._dispatcher.public_only:
            with _translating(context):
                seat.enter_context(await self._dispatcher.stream_seat(_credential(context)))

    async def _run(self, context: ServerCallContext, id: str) -> RunDetail:
        """By its whole id, though `runs.show` would take the start of one."""
        run: RunDetail | None = None
        with _translating(context), suppress(Invalid, NotFound):
            run = await look(self._dispatcher, _credential(context), "runs.show", {"id": id})
        if run is None or run.id != id:
            raise errors.TaskNotFoundError
        return run

    async def _call(self, context: ServerCallContext, name: str, fields: dict[str, Any], key: str | None = None) -> Any:
        with _translating(context):
            return await self._dispatcher.call(_credential(context), name, fields, key=key)


def _credential(context: ServerCallContext) -> Credential:
    credential: Credential = context.state["auth"]
    return credential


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
        raise translated(error) from None

"""Converts A2A messages to requests, and results and runs to A2A messages and tasks."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from a2a.types import a2a_pb2 as pb
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import MessageToDict, ParseDict
from pydantic import BaseModel

from counterfoil.kernel import jsontext
from counterfoil.kernel.attachments import BINARY, MEDIA_TYPES, Attachment, media_type_of
from counterfoil.kernel.digests import digest
from counterfoil.kernel.ids import new_id
from counterfoil.kernel.jsontext import portable
from counterfoil.runs.contract.runs import RunView
from counterfoil.runs.state.states import State
from counterfoil.surfaces.a2a.agent_card import MODES
from counterfoil.surfaces.shared.offered_operations import needs_a_person, standing

STATES = {
    State.QUEUED: pb.TASK_STATE_SUBMITTED,
    State.RUNNING: pb.TASK_STATE_WORKING,
    State.RETRY_WAIT: pb.TASK_STATE_WORKING,
    State.WAITING: pb.TASK_STATE_WORKING,
    State.HELD: pb.TASK_STATE_INPUT_REQUIRED,
    State.SUCCEEDED: pb.TASK_STATE_COMPLETED,
    State.FAILED: pb.TASK_STATE_FAILED,
    State.CANCELLED: pb.TASK_STATE_CANCELED,
}
"""Unless the run needs a person."""


@dataclass(frozen=True)
class IncomingMessage:
    skill: str | None
    text: str
    arguments: dict[str, Any]
    key: str
    attachments: list[Attachment]


def read(request: pb.SendMessageRequest) -> IncomingMessage:
    message = request.message
    if message.role != pb.ROLE_USER:
        raise InvalidParamsError("A message to an agent has the role ROLE_USER.")
    if not any(_accepts(request, mode) for mode in MODES):
        raise ContentTypeNotSupportedError(f"Answers are {' or '.join(MODES)}.")
    attachments = []
    for part in message.parts:
        media = part.media_type.partition(";")[0].strip().lower()
        if part.WhichOneof("content") is None:
            raise InvalidParamsError("A part is empty.")
        if part.HasField("url"):
            raise ContentTypeNotSupportedError("A URL is never fetched. Send the file's bytes, as a raw part.")
        if part.HasField("raw"):
            if (found := media_type_of(part.raw)) is None:
                raise ContentTypeNotSupportedError(f"A file must be one of {', '.join(MEDIA_TYPES)}.")
            attachments.append(Attachment(part.raw, found if media in ("", BINARY) else media, part.filename))
        elif media not in ("", "text/markdown", *MODES):
            raise ContentTypeNotSupportedError("Only text, data, images and PDFs are read.")
    skill = MessageToDict(message.metadata).get("skill") or MessageToDict(request.metadata).get("skill")
    text = "\n\n".join(part.text for part in message.parts if part.HasField("text"))
    key = "a2a:" + digest(message.message_id.encode())
    match [MessageToDict(part.data) for part in message.parts if part.HasField("data")]:
        case [] if isinstance(skill, str | None):
            return IncomingMessage(skill, text, {}, key, attachments)
        case [dict() as data] if data.keys() <= {"skill", "arguments"}:
            skill, arguments = data.get("skill", skill), data.get("arguments", {})
            if isinstance(skill, str) and isinstance(arguments, dict):
                return IncomingMessage(skill, text, arguments, key, attachments)
    raise InvalidParamsError('Send text, or one data part of the form {"skill": ID, "arguments": {...}}.')


def reply(result: BaseModel, request: pb.SendMessageRequest) -> pb.Message:
    value = portable(result.model_dump(mode="json", by_alias=True))
    text = value["answer"] if isinstance(value.get("answer"), str) else jsontext.encode(value).decode()
    parts = [part for part in (_part(text), _part(value)) if _accepts(request, part.media_type)]
    context = request.message.context_id or new_id("thr")
    return pb.Message(message_id=new_id("msg"), context_id=context, role=pb.ROLE_AGENT, parts=parts)


def context_of(run: RunView) -> str:
    return run.thread or run.id


def to_task(run: RunView, *, artifacts: bool = True) -> pb.Task:
    ids: dict[str, Any] = {"task_id": run.id, "context_id": context_of(run)}
    history = [pb.Message(message_id=f"{run.id}-prompt", role=pb.ROLE_USER, parts=[_part(run.prompt)], **ids)]
    result = [to_artifact(run)] if artifacts and run.state is State.SUCCEEDED else []
    now = to_status(run, state_of(run), run.updated_at, explain(run))
    return pb.Task(id=run.id, context_id=context_of(run), status=now, history=history, artifacts=result)


def state_of(run: RunView) -> pb.TaskState:
    return pb.TASK_STATE_INPUT_REQUIRED if needs_a_person(run) else STATES[run.state]


def explain(run: RunView) -> str | None:
    if run.questions:
        which = f"answers {run.questions[0].id}, and approves nothing"
        return f"{standing(run)} The next message on this task {which}."
    if needs_a_person(run):
        return f"{standing(run)} A text reply does not settle this. The task carries on once a person has."
    return standing(run) if run.detail else None


def to_status(run: RunView, state: pb.TaskState, at: datetime, text: str | None) -> pb.TaskStatus:
    result = pb.TaskStatus(state=state)
    result.timestamp.FromDatetime(at)
    if text:
        id = f"{run.id}-{result.timestamp.ToMicroseconds()}"
        ids: dict[str, Any] = {"task_id": run.id, "context_id": context_of(run)}
        result.message.CopyFrom(pb.Message(message_id=id, role=pb.ROLE_AGENT, parts=[_part(text)], **ids))
    return result


def to_artifact(run: RunView) -> pb.Artifact:
    return pb.Artifact(artifact_id=f"{run.id}-output", name="output", parts=[_part(run.output)])


def _accepts(request: pb.SendMessageRequest, mode: str) -> bool:
    accepted = request.configuration.accepted_output_modes
    return not accepted or not {mode, mode.partition("/")[0] + "/*", "*/*"}.isdisjoint(accepted)


def _part(value: Any) -> pb.Part:
    if isinstance(value, str):
        return pb.Part(text=jsontext.well_formed(value), media_type="text/plain")
    return ParseDict({"data": portable(value), "mediaType": "application/json"}, pb.Part())

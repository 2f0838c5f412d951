"""Carries a run's questions to an MCP client as forms, and records what comes back as their answers."""

from dataclasses import dataclass
from typing import Any

import mcp_types as types
from pydantic import ValidationError

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.errors import Error, Invalid
from counterfoil.runs.contract.questions import ANSWER, QuestionView
from counterfoil.runs.contract.runs import RunView
from counterfoil.surfaces.mcp.results import PendingRun
from counterfoil.surfaces.mcp.sessions import Session
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher

_FIELD = "answer"


def takes_forms(capabilities: types.ClientCapabilities | None) -> bool:
    """A capability that names no mode is older than modes, and means forms."""
    declared = capabilities.elicitation if capabilities else None
    return declared is not None and (declared.form is not None or declared.url is None)


def request(question: QuestionView, meta: Any = None) -> types.ElicitRequest:
    field = {"type": "string", "title": "Answer", **({"enum": question.choices} if question.choices else {})}
    schema = {"type": "object", "properties": {_FIELD: field}, "required": [_FIELD]}
    params = types.ElicitRequestFormParams(message=question.text, requested_schema=schema, _meta=meta)
    return types.ElicitRequest(params=params)


def input_required(questions: list[QuestionView], pending: PendingRun) -> types.InputRequiredResult:
    """The state only names a run. Whoever sends it back is authorised afresh, so it needs no seal."""
    requests: types.InputRequests = {each.id: request(each) for each in questions}
    return types.InputRequiredResult(input_requests=requests, request_state=pending.model_dump_json())


def pending_in(state: str) -> PendingRun:
    try:
        return PendingRun.model_validate_json(state)
    except ValidationError:
        raise Invalid(
            "invalid_request", "That requestState is not this server's.", "Send it back as it came."
        ) from None


@dataclass(frozen=True)
class Elicitor:
    """For a client that takes forms."""

    dispatcher: AsyncDispatcher
    credential: Credential
    session: Session | None = None
    """Before 2026-07-28, it remembers which questions its client has left unanswered."""

    async def to_ask(self, run: RunView | None) -> list[QuestionView]:
        if run is None or not run.questions:
            return []
        me = await self.dispatcher.caller(self.credential)
        if not (ANSWER.allows(me.role) and me.holds(ANSWER.scope) and run.owner == me.name):
            return []
        return [each for each in run.questions if not (self.session and await self.session.has_declined(each.id))]

    async def answer(self, question: str, response: Any) -> bool:
        """`False` if the client gave none. The question then stays open, for any other surface."""
        match response.model_dump() if isinstance(response, types.ElicitResult) else response:
            case {"action": "accept", "content": {"answer": text}}:
                fields = {"id": question, "text": text, "detach": True}
                await self.dispatcher.call(self.credential, ANSWER.name, fields)
                return True
        return False

    async def answer_or_give_up(self, question: str, response: Any) -> None:
        """For the reply to a request of ours, which cannot itself be answered with an error."""
        assert self.session is not None
        try:
            answered = await self.answer(question, response)
        except Error:
            answered = False
        if not answered:
            await self.dispatcher.spend(self.credential)
            await self.session.decline(question)

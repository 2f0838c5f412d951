"""Answers what a server asks of its client during one call: sampling, elicitation and roots."""

import asyncio
from datetime import timedelta
from typing import Any

import mcp_types as types
from pydantic import BaseModel, Field

from counterfoil.tools.interface import OutcomeUnknown, ToolContext
from counterfoil.tools.mcp.config import Server
from counterfoil.tools.mcp.elicitation import Form
from counterfoil.tools.mcp.sampling import Sampler
from counterfoil.tools.waits import Ask

QUESTION_TTL = timedelta(hours=24)
DECLINED = types.ElicitResult(action="decline")


class Round(BaseModel):
    """What goes back with a call after an input-required result. A run keeps it while it waits for its owner."""

    number: int = 0
    request_state: str | None = None
    responses: dict[str, Any] = Field(default_factory=dict)
    forms: list[tuple[str, Form]] = Field(default_factory=list)
    """Those still to be filled in, with their keys."""

    def question(self) -> Ask:
        return Ask(*self.forms[0][1].question(), QUESTION_TTL, self.model_dump(mode="json"))

    def take(self, answer: str | None) -> None:
        key, form = self.forms[0]
        if isinstance(after := form.answered(answer), Form):
            self.forms[0] = key, after
        else:
            self.responses[key] = _fields(after)
            del self.forms[0]


class ClientRequests:
    def __init__(self, server: Server, tool: str, ctx: ToolContext, *, sampling: bool) -> None:
        self.sampler = Sampler(ctx, sampling)
        self._server = server
        self._tool = tool
        self._ctx = ctx
        self._one_form_at_a_time = asyncio.Lock()

    async def next_round(self, number: int, result: types.InputRequiredResult) -> Round:
        """Answers all that needs no person."""
        round_ = Round(number=number, request_state=result.request_state)
        for key, request in (result.input_requests or {}).items():
            if isinstance(request, types.CreateMessageRequest):
                if isinstance(sampled := await self.sampler.sample(request.params), types.ErrorData):
                    cause = f"{self._server} asked for sampling partway through {self._tool}."
                    raise OutcomeUnknown(f"{cause} {sampled.message}")
                round_.responses[key] = _fields(sampled)
            elif not isinstance(request, types.ElicitRequest):
                round_.responses[key] = _fields(types.ListRootsResult(roots=[]))
            elif form := self._form(request.params):
                round_.forms.append((key, form))
            else:
                round_.responses[key] = _fields(DECLINED)
        return round_

    async def elicit(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        """For a request in the middle of the call, which stays running meanwhile."""
        owner = self._ctx.host.owner
        form: Form | types.ElicitResult = self._form(params) or DECLINED
        async with self._one_form_at_a_time:
            while isinstance(form, Form):
                assert owner is not None
                form = form.answered(await owner.ask(*form.question()))
        return form

    def _form(self, params: types.ElicitRequestParams) -> Form | None:
        return Form.of(self._server, params) if self._ctx.host.owner else None


def _fields(response: BaseModel) -> dict[str, Any]:
    return response.model_dump(mode="json", by_alias=True, exclude_none=True)

"""The handler of `ask`, which chooses the engine that answers."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future

from counterfoil.answers.contract import Answer, Ask
from counterfoil.answers.evidence_source import EvidenceSource
from counterfoil.answers.lookup import look_up
from counterfoil.kernel.errors import Conflict, Error
from counterfoil.kernel.operation import Call
from counterfoil.kernel.waiter import Deferred
from counterfoil.project.folder import Folder
from counterfoil.runs.contract.runs import RunView
from counterfoil.runs.state.states import State


def ask(
    call: Call, begin: Call, folder: Folder, sources: Sequence[EvidenceSource], request: Ask
) -> Answer | Deferred[Answer]:
    if request.engine in ("auto", "lookup"):
        found = look_up(call, folder.settings().embeddings, request)
        for source in () if request.collection else sources:
            found = source.extend(found, request)
        return found
    return _answer_of(begin(f"answers.{request.engine}", **request.model_dump(exclude={"engine"})))


async def _answer_of(answering: Future[RunView]) -> Answer:
    run = await asyncio.wrap_future(answering)
    if run.state is State.SUCCEEDED and isinstance(run.output, dict):
        return Answer.model_validate(run.output)
    if run.state is State.SUCCEEDED:
        raise Conflict("content_erased", f"The answer of {run.id} has been erased.", "Ask again, with a new key.")
    if run.state.final:
        raise Error(
            run.reason or "run_cancelled", f"{run.id} gave no answer. {run.detail or 'It was cancelled.'}", run.hint
        )
    hint = f"Carry it on: counterfoil runs resume {run.id}"
    raise Conflict("answer_pending", f"{run.id} is {run.state}. {run.detail or ''}".strip(), hint)

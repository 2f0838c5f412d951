"""The model's side of a run: each attempt is reserved and recorded before it is sent, and settled afterwards."""

import random
import re
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from counterfoil.context.model_pinning import DEFAULT_OUTPUT_TOKENS, unpriced
from counterfoil.kernel import faults
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.errors import Error
from counterfoil.kernel.events import Text
from counterfoil.kernel.ids import new_id
from counterfoil.models import calling as provider
from counterfoil.models.contract import Failure, ProposedCall, Reply, Usage
from counterfoil.project.folder import Folder
from counterfoil.project.model_settings import ModelSettings
from counterfoil.runs import entries as e
from counterfoil.runs import history, ledger
from counterfoil.runs.access import OWNER_GONE, owner_of
from counterfoil.runs.fold import Attempt
from counterfoil.runs.leases import Lease
from counterfoil.runs.record import Known, Pen
from counterfoil.runs.states import State
from counterfoil.runs.steps import MODEL, Flight, Outcome, Step, Stop

FIRST_BACKOFF = timedelta(milliseconds=500)
LONGEST_BACKOFF = timedelta(seconds=30)
LONGEST_RETRY_AFTER = timedelta(hours=24)

Screen = Callable[[Known, Caller, Sequence[tuple[e.Proposal, ProposedCall]]], list[Outcome]]

CRASHED = Failure("lost", "reply_unrecorded", "The run stopped before the model's reply was recorded.")


class Asking:
    def __init__(self, lease: Lease, flight: Flight, screen: Screen) -> None:
        """`screen` vets a reply's calls on the spot, so that the reply and their intents can share a commit."""
        self._lease = lease
        self._flight = flight
        self._screen = screen

    def recover(self, pen: Pen) -> None:
        """Give up on each attempt that nothing is waiting for, unless its reply can still be fetched."""
        for attempt in pen.run.unanswered.copy().values():
            if (attempt.request.call or MODEL) not in self._flight and not attempt.response_id:
                lose(pen, attempt)

    def advance(self, pen: Pen) -> list[Step] | Stop:
        run, model = pen.run, pen.manifest.model
        assert model is not None
        provider.check_ready(model)
        if (owner := owner_of(pen)) is None:
            return Stop(State.FAILED, OWNER_GONE)
        if waiting := next((each for each in run.unanswered.values() if each.response_id), None):
            return [self._step(pen, owner, waiting, None)]
        if late := run.ledger.out_of_time(pen.manifest.limits):
            return Stop(State.FAILED, late)
        if run.failures and (stop := _after_failure(pen, model)):
            return stop
        assembled = history.next_request(pen)
        body, digest = assembled.whole()
        attempt = request(pen, self._lease.runtime.folder, model, len(body), spans=assembled.spans, digest=digest)
        return Stop(State.FAILED, attempt) if isinstance(attempt, Error) else [self._step(pen, owner, attempt, body)]

    def _step(self, pen: Pen, owner: Caller, attempt: Attempt, body: bytes | None) -> Step:
        """Send `body`, or with none, fetch the reply to an attempt that the provider has acknowledged."""
        known, number, step, model = pen.known, attempt.request.number, pen.run.step, pen.manifest.model
        assert model is not None
        time_left = pen.run.ledger.time_left(pen.manifest.limits)
        timeout = model.timeout if time_left is None or body is None else min(model.timeout, time_left)
        response_ids = [attempt.response_id] if attempt.response_id else []

        def acknowledge(response_id: str) -> None:
            if reference := _reference(response_id):
                with self._lease.commit() as pen:
                    pen.add(e.ModelAcknowledged(number=number, response_id=reference))
                response_ids.append(reference)

        def work(stop: threading.Event) -> list[Outcome]:
            options: dict[str, Any] = {"taken_ids": known.run.wire_ids, "stop": stop, "timeout": timeout}
            result: Reply | Failure = CRASHED
            if body is not None:
                result = provider.ask(model, body, step=step, on_text=self._show, on_response_id=acknowledge, **options)
            if isinstance(result, Failure) and result.kind == "lost" and response_ids and not stop.is_set():
                fetched = provider.retrieve(model, response_ids[-1], **options)
                result = fetched if isinstance(fetched, Reply) else result
            faults.point("after_model")
            if isinstance(result, Failure):
                return [partial(settle, number=number, result=result)]
            proposed = [(_proposal(known, call), call) for call in result.said.calls]
            replied = partial(settle, number=number, result=result, calls=tuple(each for each, _ in proposed))
            return [replied, *self._screen(known, owner, proposed)]

        return Step(MODEL, work)

    def _show(self, text: str) -> None:
        self._lease.observe(Text(text))


def request(pen: Pen, folder: Folder, model: ModelSettings, size: int, **what: Any) -> Attempt | Error:
    """Reserve for a request of `size` bytes and record the intent to send it, or say which limit forbids it."""
    run, budgets = pen.run, folder.settings().budgets
    if budgets.daily_cost is not None and model.price is None:
        return unpriced(model.model)
    reserved = Usage(input=ledger.tokens_in(size), output=model.max_output_tokens or DEFAULT_OUTPUT_TOKENS)
    written = reserved.model_copy(update={"cache_write": reserved.input})
    cost = max(ledger.cost_of(reserved, model.price), ledger.cost_of(written, model.price))
    if refusal := run.ledger.refusal(pen.manifest.limits, reserved, cost) or ledger.reserve_today(
        pen.tx, run.tenant, run.accepted.owner, budgets, ledger.total(reserved), cost
    ):
        return refusal
    pen.add(e.ModelRequested(number=len(run.attempts) + 1, reserved=reserved, reserved_cost=cost, **what))
    return run.attempts[-1]


def settle(pen: Pen, *, number: int, result: Reply | Failure, calls: tuple[e.Proposal, ...] = ()) -> None:
    """Record how an attempt ended, and put what it really used in place of what was reserved."""
    if (attempt := pen.run.unanswered.get(number)) is None:
        return
    asked = attempt.request
    outcome = _replied(pen, asked, result, calls) if isinstance(result, Reply) else _failed(pen, asked, result)
    pen.add(outcome)
    usage, cost = ledger.charge_for(asked, outcome)
    extra = ledger.total(usage) - ledger.total(asked.reserved), cost - asked.reserved_cost
    if any(extra):
        ledger.spend(pen.tx, pen.run.tenant, pen.run.accepted.owner, attempt.at, *extra)


def lose(pen: Pen, attempt: Attempt) -> None:
    settle(pen, number=attempt.request.number, result=CRASHED)


def _replied(pen: Pen, asked: e.ModelRequested, reply: Reply, calls: tuple[e.Proposal, ...]) -> e.ModelReplied:
    assert pen.manifest.model is not None
    usage = reply.usage or Usage(input=asked.reserved.input, output=ledger.tokens_in(len(reply.fragment)))
    messages = (message for span in asked.spans for message in pen.run.messages[slice(*span)])
    sent = [part for message in messages for part in message.parts] if pen.run.accepted.brief else []
    return e.ModelReplied(
        number=asked.number,
        message=pen.put_bytes(reply.fragment, pen.lineage(*([asked.body] if asked.body else sent))),
        stop=reply.stop,
        calls=calls,
        usage=usage,
        estimated=reply.usage is None,
        cost=ledger.cost_of(usage, pen.manifest.model.price),
        response_id=_reference(reply.response_id),
        request_id=_reference(reply.request_id),
    )


def _failed(pen: Pen, asked: e.ModelRequested, failure: Failure) -> e.ModelFailed:
    backoff = min(FIRST_BACKOFF * 2 ** min(len(_counted(pen)), 10), LONGEST_BACKOFF) * random.uniform(1, 1.25)
    if failure.retry_after is not None:
        backoff = min(failure.retry_after, LONGEST_RETRY_AFTER)
    return e.ModelFailed(
        number=asked.number,
        outcome=failure.kind,
        code=failure.code,
        detail=pen.put_problem(Error(failure.code, failure.message, failure.hint)),
        status=failure.status,
        request_id=_reference(failure.request_id),
        retry_at=pen.tx.now if failure is CRASHED else pen.tx.now + backoff,
    )


def _after_failure(pen: Pen, model: ModelSettings) -> Stop | None:
    """Why the model is not to be asked again now, if it is not."""
    failure, tried = pen.run.failures[-1], len(_counted(pen))
    detail = pen.contents.json(failure.detail)
    if failure.outcome == "lost" and model.on_unknown == "hold":
        hint = "The provider may have served and billed it. Resuming the run sends it again."
        return Stop(State.HELD, Error("outcome_unknown", detail["message"], hint))
    if failure.outcome == "refused" or tried >= model.max_attempts:
        message = detail["message"] + (f" That was attempt {tried} of {model.max_attempts}." if tried > 1 else "")
        return Stop(State.FAILED, Error(failure.code, message, detail["hint"]))
    if pen.tx.now >= failure.retry_at:
        return None
    time_left = pen.run.ledger.time_left(pen.manifest.limits)
    wake_at = failure.retry_at if time_left is None else min(failure.retry_at, pen.tx.now + time_left)
    return Stop(State.RETRY_WAIT, Error(failure.code, **detail), wake_at=wake_at)


def _counted(pen: Pen) -> list[e.ModelFailed]:
    """The failures that count against max_attempts. Our own crashes are not the provider's."""
    return [failure for failure in pen.run.failures if failure.code != CRASHED.code]


def _proposal(known: Known, call: ProposedCall) -> e.Proposal:
    spec = known.manifest.tool(call.name)
    return e.Proposal(call=new_id("call"), provider_id=call.id, tool=spec.name if spec else None)


def _reference(given: str | None) -> str | None:
    """A provider's id, if it looks like one. Nothing else of a provider's may go into an entry."""
    return given if given and re.fullmatch(r"[\w.:=/+-]{1,512}", given, re.ASCII) else None

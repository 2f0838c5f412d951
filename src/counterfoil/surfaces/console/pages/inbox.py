"""What is waiting for a person, and their decisions."""

from typing import Any

from starlette.responses import Response

from counterfoil.kernel import jsontext
from counterfoil.kernel.contract import Page
from counterfoil.kernel.errors import Corrupt, Invalid
from counterfoil.surfaces.console.page_request import PAGE_SIZE, PageRequest
from counterfoil.surfaces.console.templating import url

MOST_UNKNOWN = 20
"""Each one means reading its run."""


async def show(visit: PageRequest) -> Response:
    async def listed(name: str, **fields: Any) -> Any:
        return await visit.call(name, **{"limit": PAGE_SIZE, **fields}) if visit.may(name) else Page[Any](items=[])

    unknown = await listed("calls.list", state="unknown", limit=MOST_UNKNOWN)
    records, damaged = [], []
    for each in unknown.items:
        if each.effect != "read":
            try:
                records.append(await visit.call("calls.show", id=each.id))
            except Corrupt as error:
                damaged.append((each, error.message))
    return await visit.show(
        "inbox",
        approvals=await listed("approvals.list", cursor=visit.query("cursor")),
        unknown=records,
        damaged=damaged,
        more_unknown=unknown.next is not None,
        held=await listed("runs.list", state="held"),
        dead=await listed("outbox.list", dead=True),
    )


async def approval(visit: PageRequest) -> Response:
    return await visit.show("approval", approval=await visit.call("approvals.show", id=visit.id))


async def call(visit: PageRequest) -> Response:
    return await visit.show("call", call=await visit.call("calls.show", id=visit.id))


async def approve(visit: PageRequest) -> Response:
    await visit.call("approvals.approve", id=visit.id, detach=True)
    return _decided(visit, "approved")


async def deny(visit: PageRequest) -> Response:
    await visit.call("approvals.deny", id=visit.id, reason=_reason(visit))
    return _decided(visit, "denied")


async def resolve(visit: PageRequest) -> Response:
    outcome, written = visit.field("outcome"), visit.field("result")
    try:
        result = jsontext.decode(written) if written and outcome == "happened" else None
    except jsontext.BadJson as error:
        hint = 'Write it as {"refund": "re_1"}, or put plain text in double quotes.'
        raise Invalid("invalid_json", f"The result is not JSON: {error}.", hint) from None
    finding = {"happened": outcome == "happened", "did_not_happen": outcome == "did_not_happen"}
    await visit.call("calls.resolve", id=visit.id, result=result, reason=_reason(visit), **finding)
    return visit.back("resolved")


async def retry(visit: PageRequest) -> Response:
    message = await visit.call("outbox.retry", id=visit.id)
    return visit.back("delivered" if message.state == "done" else "retrying")


def _decided(visit: PageRequest, done: str) -> Response:
    """With no script to keep the page still, go where a second tap can find no other call's button."""
    return visit.back(done) if visit.scripted else visit.go(url(f"/approvals/{visit.id}", done=done))


def _reason(visit: PageRequest) -> str:
    if not (reason := visit.field("reason")):
        raise Invalid("invalid_request", "Give a reason.", "It is kept in the run's record.")
    return reason

"""The evidence about a call whose outcome is unknown, and whether its attempt is over."""

from datetime import datetime

from counterfoil.kernel.errors import Error
from counterfoil.project.folder import Folder
from counterfoil.runs.engine.process_lock import liveness
from counterfoil.runs.state.entries import CallUnknown, StatusAnswered
from counterfoil.runs.state.fold import Call
from counterfoil.runs.storage.contents import Contents

_RETURNED = ("exception", "bad_result")


def attempt_over(folder: Folder, call: Call, now: datetime) -> bool:
    """Whether "not found" can be believed: nothing can still send the call, and nothing sent can still land.

    No fence stops a frozen process or a timed-out thread whose intent is committed. Only its end does.
    """
    assert call.unknown is not None
    assert call.deadline is not None
    return now >= call.deadline and (call.unknown.cause in _RETURNED or liveness(folder, call.holder) == "gone")


def still_running(folder: Folder, call: Call) -> bool:
    """Whether the thread or process that made the attempt is known to be alive."""
    return call.unknown is not None and call.unknown.cause not in _RETURNED and liveness(folder, call.holder) == "alive"


def evidence(contents: Contents, call: Call, *, diagnostics: bool = False) -> str | None:
    """With `diagnostics`, which are for operators only, it also quotes exceptions and servers."""

    def told(entry: CallUnknown | StatusAnswered) -> str:
        quotation = f" ({contents.shown(entry.diagnostic)})" if diagnostics and entry.diagnostic else ""
        return f"{contents.shown(entry.detail)}{quotation}"

    if call.unknown is None:
        return None
    found = [told(call.unknown)]
    if call.answer and call.answer.verdict == "unknown":
        found.append(told(call.answer))
    elif call.answer and call.answer.verdict == "did_not_happen" and call.stage == "unknown" and call.deadline:
        found.append(
            "A status query did not find it, but the attempt was not yet known to be over, "
            f"and could land until {call.deadline:%Y-%m-%d %H:%M:%S} UTC or while its process lives."
        )
    return " ".join(found)


def explain(contents: Contents, call: Call) -> Error:
    message = f"It is not known whether {call.proposal.tool} took effect. {evidence(contents, call)}"
    again = " Resuming the run asks the status query again." if call.query else ""
    return Error("outcome_unknown", message, f"Look in the system that it acts on, and resolve the call.{again}")

"""Once a run has read untrusted text, nothing leaves it without a person's word."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sqlalchemy import select

from counterfoil.journal.entries import PartRef
from counterfoil.project.folder import Folder
from counterfoil.runs.contract.approvals_and_calls import Origin
from counterfoil.runs.conversation.history import messages_of
from counterfoil.runs.engine.tool_preflight import CONFIRMATION, Allowed, Refused
from counterfoil.runs.state.fold import Call
from counterfoil.runs.storage.tables import runs
from counterfoil.runs.storage.writer import RunWriter

_WORST_FIRST: tuple[Origin, ...] = ("untrusted", "nowhere", "trusted", "prompt")
_MAX_VALUES = 50


def judge(writer: RunWriter, folder: Folder, call: Call, allowed: Allowed) -> Allowed | Refused:
    """The stricter of the pinned and the live policy applies. Any approval that the call needs anyway is enough."""
    policies = {allowed.call_info.spec.after_untrusted, allowed.tool.spec.after_untrusted}
    if not call.untrusted or policies.isdisjoint(("confirm", "refuse")):
        return allowed
    why = "The call did not run: this run has read untrusted text, and"
    if "refuse" in policies:
        return Refused(f"{why} may not use this tool after that.")
    if allowed.needs or call.approvals:
        return allowed
    unattended = writer.run.accepted.unattended
    if unattended and folder.settings().security.unattended == "refuse":
        return Refused(f"{why} there is nobody to confirm it.")
    return replace(allowed, needs={None: replace(CONFIRMATION, by_admin=unattended)})


def origins(writer: RunWriter, call: Call) -> dict[str, Origin]:
    """Where each argument's value was seen. It is advice to the approver, and never waives anything."""
    assert call.accepted is not None
    run, contents = writer.run, writer.contents
    own = [each for each in run.calls.values() if each.dispatches and each.result]
    history = [
        ref for each in messages_of(writer.tx, writer.snapshot) if each.role != "assistant" for ref in each.texts
    ]
    refs: dict[Origin, list[PartRef]] = {
        "prompt": _typed_by_its_owner(writer),
        "trusted": [each.result.text for each in own if each.result and not each.result_untrusted],
        "untrusted": [*history, *(each.result.text for each in own if each.result)],
    }
    contents.fetch(ref for each in refs.values() for ref in each)
    texts = {origin: "\n".join(contents.shown(ref, "") for ref in each).casefold() for origin, each in refs.items()}

    def origin_of(value: str) -> Origin:
        whole = re.compile(rf"(?<!\w){re.escape(value.casefold())}(?!\w)")
        return next((origin for origin, text in texts.items() if whole.search(text)), "nowhere")

    found: dict[str, Origin] = {}
    for name, argument in contents.json(call.accepted.arguments).items():
        values = list(dict.fromkeys(_values(argument)))
        seen = [*map(origin_of, values[:_MAX_VALUES]), *_WORST_FIRST[1:2] * (len(values) > _MAX_VALUES)]
        found[name] = min(seen, key=_WORST_FIRST.index, default="nowhere")
    return found


def _typed_by_its_owner(writer: RunWriter) -> list[PartRef]:
    """The prompts of the thread, and the messages that were added. A child's prompt was written by a model."""
    run = writer.run
    if run.accepted.parent:
        return []
    thread = select(runs.c.thread).where(runs.c.id == run.id).scalar_subquery()
    turns = select(runs.c.prompt).where(runs.c.owner == run.accepted.owner, runs.c.thread == thread)
    earlier = writer.tx.execute(turns.order_by(runs.c.turn.desc()).limit(_MAX_VALUES)).scalars()
    return [run.accepted.prompt, *run.sent, *(PartRef(**each) for each in earlier)]


def _values(argument: Any) -> Iterator[str]:
    if isinstance(argument, dict | list):
        for each in argument.values() if isinstance(argument, dict) else argument:
            yield from _values(each)
    elif not isinstance(argument, bool | None) and (text := str(argument).strip()):
        yield text.removesuffix(".0") if isinstance(argument, float) else text

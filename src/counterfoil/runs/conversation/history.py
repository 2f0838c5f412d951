"""A run's conversation: adding to it, and putting a request together from stored bytes."""

import json
from collections.abc import Sequence
from functools import lru_cache

from counterfoil.context.manifest import Manifest
from counterfoil.context.system_prompt import system_prompt
from counterfoil.journal import objects
from counterfoil.journal.entries import ObjectRef, PartRef, damaged
from counterfoil.kernel import jsontext, patches
from counterfoil.kernel.digests import digest
from counterfoil.kernel.text import first_bytes
from counterfoil.models.contract import OfferedTool, Said
from counterfoil.models.formats.registry import wire_for
from counterfoil.project.model_settings import ModelSettings
from counterfoil.runs.state.entries import Message, MessagesAdded, ModelReplied, ModelRequested
from counterfoil.runs.state.fold import Call, Run
from counterfoil.runs.storage.contents import Contents
from counterfoil.runs.storage.request_body import Body
from counterfoil.runs.storage.writer import Known, Pen
from counterfoil.store.transactions import Tx
from counterfoil.tools.hooks import WITHHELD


def publish_envelope(tx: Tx, manifest: Manifest, model: ModelSettings) -> ObjectRef:
    """Fix the bytes around every request to a model, so that no later release can render the manifest otherwise."""
    tools = [OfferedTool(spec.wire_name, spec.description, spec.input_schema) for spec in manifest.tools]
    head, tail = wire_for(model).envelope(model, system_prompt(manifest), tools, manifest.output_schema)
    return objects.publish(tx, "envelopes", 1, jsontext.encode({"head": head.decode(), "tail": tail.decode()}))


def envelope_of(run: Run, candidate: int) -> ObjectRef:
    envelope = run.accepted.fallback[candidate - 1] if candidate else run.accepted.envelope
    assert envelope is not None
    return envelope


def messages_of(tx: Tx, known: Known, edits: int | None = None) -> list[Message]:
    """The history as it is now, or as it was after so many edits. The list is good until the next call."""
    edits = len(known.run.edits) if edits is None else edits
    if known.inherited is None:
        history = known.run.accepted.history
        lines = objects.load_object(tx, history).split(b"\n") if history else []
        known.inherited = list(map(_parsed, lines))
    if not 0 < known.edits_applied <= edits:
        known.messages, known.edits_applied = known.inherited.copy(), 0
    for edit in known.run.edits[known.edits_applied : edits]:
        if isinstance(edit, Message):
            known.messages.append(edit)
        else:
            known.messages = patches.apply(known.messages, edit.messages)
    known.edits_applied = edits
    return known.messages


def said_in(known: Known, contents: Contents, reply: ModelReplied) -> Said:
    return wire_for(known.model_of(reply.number)).read(contents.part(reply.message).content)


def user_message(pen: Pen, text: PartRef, *, after_results: bool = False) -> Message:
    return Message(role="user", glue=wire_for(pen.known.model).user(after_results=after_results), parts=(text,))


def add_user_message(pen: Pen, text: PartRef) -> None:
    after_results = any(last.role == "results" for last in messages_of(pen.tx, pen.known)[-1:])
    pen.add(MessagesAdded(messages=(user_message(pen, text, after_results=after_results),)))


def add_results(pen: Pen) -> None:
    message, cut = results_message(pen, pen.run.open_calls)
    pen.add(MessagesAdded(messages=(message,), cut=cut))


def results_message(pen: Pen, calls: Sequence[Call]) -> tuple[Message, tuple[str, ...]]:
    """One reply's results in the order of its calls, and which of them were cut."""
    shown = [_as_shown(pen, call) for call in calls]
    answers = tuple((call.proposal.provider_id or call.id, _is_error(call)) for call in calls)
    glue = wire_for(pen.known.model).results(answers)
    message = Message(role="results", glue=glue, parts=tuple(part for part, _ in shown), answers=answers)
    return message, tuple(call.id for call, (_, cut) in zip(calls, shown, strict=True) if cut)


def _is_error(call: Call) -> bool:
    """An earlier result that is given again is none, or the model would take it for a reason to try again."""
    return call.stage != "succeeded" and not (call.finished and call.finished.repeats)


def _as_shown(pen: Pen, call: Call) -> tuple[PartRef, bool]:
    if call.result is None:
        doubt = "It is not known whether this call took effect. Do not repeat it."
        return pen.put_text(doubt if call.in_doubt else "This call did not run."), False
    if not call.settled:  # The run stopped before its hooks had seen the result.
        return pen.put_text(WITHHELD), False
    result, limit = call.result.text, pen.manifest.limits.max_result_bytes
    if pen.contents.erased(result):
        return result, False  # A request that needs it holds the run, and a thread replaces it.
    feedback = [ran.feedback for ran in call.hooks if ran.feedback and not pen.contents.erased(ran.feedback)]
    spec = pen.manifest.tool(call.proposal.tool)
    whole = spec is not None and spec.kind == "skill"  # Half of a set of instructions is worse than none.
    if not _is_error(call) and not feedback and (whole or len(pen.contents.part(result).content) <= limit):
        return result, False

    text: str = pen.contents.json(result)
    size = len(text.encode())
    cut = size > limit and not whole
    if cut:
        text = first_bytes(text, limit) + f"\n[Cut: this is the first {limit} of {size} bytes.]"
    # Two of the three APIs have no flag for an error, so the text must say so.
    lines = [f"Error: {text}" if _is_error(call) else text, *map(pen.contents.json, feedback)]
    return pen.put_text("\n\n".join(lines), [ref.part for ref in (result, *feedback)]), cut


def current_request(pen: Pen) -> Body:
    """The whole history, for the present model. Raises `ContentErased` if a part of it is gone."""
    return _assemble(pen.tx, pen.known, pen.contents, pen.run.candidate, messages_of(pen.tx, pen.known))


def rebuild(tx: Tx, known: Known, contents: Contents, request: ModelRequested) -> bytes:
    """The exact bytes of a past request, checked against the digest that was taken when it was sent."""
    if request.body is None:
        attempt = known.run.attempts[request.number - 1]
        sent = patches.apply(messages_of(tx, known, attempt.edits), request.spans)
        body, found = _assemble(tx, known, contents, attempt.candidate, sent).whole()
    else:
        part = contents.part(request.body)
        body, found = part.content, digest(part.content, part.salt)
    if found != request.digest:
        raise damaged(f"Request {request.number} of {known.run.id} does not rebuild to the bytes that were sent.")
    return body


def _assemble(tx: Tx, known: Known, contents: Contents, candidate: int, messages: list[Message]) -> Body:
    envelope = envelope_of(known.run, candidate)
    if known.body is None or not known.body.begins(envelope, messages):
        stored = json.loads(objects.load_object(tx, envelope))
        known.body = Body(envelope, stored["head"].encode(), stored["tail"].encode())
    lacking = messages[len(known.body.messages) :]
    contents.fetch(ref for message in lacking for ref in message.parts)
    for message in lacking:
        known.body.append(message, [contents.part(ref) for ref in message.parts])
    return known.body


@lru_cache(maxsize=8192)  # A turn's history is mostly that of the turn before. A message holds references, and no text.
def _parsed(line: bytes) -> Message:
    return Message.model_validate_json(line)

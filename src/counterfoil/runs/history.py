"""A run's conversation: adding to it, choosing what fits, and putting a request together from stored bytes."""

import json
from collections.abc import Sequence

from counterfoil.context.manifest import Manifest
from counterfoil.context.prompt import system_prompt
from counterfoil.journal import objects
from counterfoil.journal.entries import ObjectRef, PartRef, damaged
from counterfoil.kernel import jsontext
from counterfoil.kernel.digests import digest
from counterfoil.models.contract import OfferedTool, Wire
from counterfoil.models.wires import wire_for
from counterfoil.runs.bodies import Body, Rendered, Spans
from counterfoil.runs.contents import Contents
from counterfoil.runs.entries import Message, MessagesAdded, ModelRequested
from counterfoil.runs.fold import Call, Run
from counterfoil.runs.record import Known, Pen
from counterfoil.store.transactions import Tx

# A history that has outgrown its limit is cut well below it, so that the provider's cache of its start stays useful.
_KEPT_AFTER_A_CUT = 0.75


def wire_of(manifest: Manifest) -> Wire:
    assert manifest.model is not None
    return wire_for(manifest.model)


def publish_envelope(tx: Tx, manifest: Manifest) -> ObjectRef:
    """Fix the bytes around every request of a run, so that no later release can render its manifest otherwise."""
    assert manifest.model is not None
    tools = [OfferedTool(spec.wire_name, spec.description, spec.input_schema) for spec in manifest.tools]
    head, tail = wire_of(manifest).envelope(manifest.model, system_prompt(manifest), tools, manifest.output_schema)
    return objects.publish(tx, "envelopes", 1, jsontext.encode({"head": head.decode(), "tail": tail.decode()}))


def add_user_message(pen: Pen, text: PartRef) -> None:
    pen.add(MessagesAdded(messages=(Message(role="user", glue=wire_of(pen.manifest).user(), parts=(text,)),)))


def add_results(pen: Pen) -> None:
    message, cut = results_message(pen, pen.run.open_calls)
    pen.add(MessagesAdded(messages=(message,), cut=cut))


def results_message(pen: Pen, calls: Sequence[Call]) -> tuple[Message, tuple[str, ...]]:
    """One reply's results in the order of its calls, and which of them were cut."""
    shown = [_as_shown(pen, call) for call in calls]
    answers = tuple((call.proposal.provider_id or call.id, call.stage != "succeeded") for call in calls)
    glue = wire_of(pen.manifest).results(answers)
    message = Message(role="results", glue=glue, parts=tuple(part for part, _ in shown), answers=answers)
    return message, tuple(call.id for call, (_, cut) in zip(calls, shown, strict=True) if cut)


def _as_shown(pen: Pen, call: Call) -> tuple[PartRef, bool]:
    if call.result is None:
        doubt = "It is not known whether this call took effect. Do not repeat it."
        return pen.put_text(doubt if call.in_doubt else "This call did not run."), False
    result, limit = call.result.text, pen.manifest.limits.max_result_bytes
    if pen.contents.erased(result):
        return result, False  # A request that needs it holds the run, and a thread replaces it.
    feedback = [ran.feedback for ran in call.hooks if ran.feedback and not pen.contents.erased(ran.feedback)]
    spec = pen.manifest.tool(call.proposal.tool)
    whole = spec is not None and spec.kind == "skill"  # Half of a set of instructions is worse than none.
    if call.stage == "succeeded" and not feedback and (whole or len(pen.contents.part(result).content) <= limit):
        return result, False

    text: str = pen.contents.json(result)
    size = len(text.encode())
    cut = size > limit and not whole
    if cut:
        text = text.encode()[:limit].decode(errors="ignore") + f"\n[Cut: this is the first {limit} of {size} bytes.]"
    # Two of the three APIs have no flag for an error, so the text must say so.
    lines = [text if call.stage == "succeeded" else f"Error: {text}", *map(pen.contents.json, feedback)]
    return pen.put_text("\n\n".join(lines), [ref.part for ref in (result, *feedback)]), cut


def next_request(pen: Pen) -> Body:
    """The run's prompt, and as many whole turns, counting back from the last, as fit."""
    body = _assemble(pen.tx, pen.known, pen.contents, _spans_from(pen.run, pen.run.window_start))
    if body.message_bytes > pen.manifest.limits.max_history_bytes:
        body = _assemble(pen.tx, pen.known, pen.contents, _spans_from(pen.run, _start_that_fits(pen)))
    return body


def _spans_from(run: Run, start: int) -> Spans:
    end = len(run.messages)
    return ((start, end),) if start <= run.prompt_at else ((run.prompt_at, run.prompt_at + 1), (start, end))


def _start_that_fits(pen: Pen) -> int:
    run, limit = pen.run, pen.manifest.limits.max_history_bytes
    start = run.window_start
    sizes = [len(message.text) for message in _rendered(pen.known, pen.contents, range(start, len(run.messages)))]
    if (size := sum(sizes)) > limit:
        for place, length in enumerate(sizes, start):
            # A conversation must begin with its user, and a result must stay with its call.
            if run.messages[place].role == ("user" if place <= run.prompt_at else "assistant"):
                start = place
                if size <= limit * _KEPT_AFTER_A_CUT:
                    break
            size -= length
    return start


def _assemble(tx: Tx, known: Known, contents: Contents, spans: Spans) -> Body:
    if known.body is None or (lacking := known.body.lacks(spans)) is None:
        assert known.run.accepted.envelope is not None
        stored = json.loads(objects.load_object(tx, known.run.accepted.envelope))
        known.body, lacking = Body(stored["head"].encode(), stored["tail"].encode()), spans
    known.body.extend(spans, [message for span in lacking for message in _rendered(known, contents, range(*span))])
    return known.body


def rebuild(tx: Tx, known: Known, contents: Contents, request: ModelRequested) -> bytes:
    """The exact bytes of a past request, checked against the digest that was taken when it was sent."""
    if request.body is None:
        body, found = _assemble(tx, known, contents, request.spans).whole()
    else:
        part = contents.part(request.body)
        body, found = part.content, digest(part.content, part.salt)
    if found != request.digest:
        raise damaged(f"Request {request.number} of {known.run.id} does not rebuild to the bytes that were sent.")
    return body


def _rendered(known: Known, contents: Contents, places: range) -> list[Rendered]:
    cache, messages = known.rendered, known.run.messages
    missing = [place for place in places if place not in cache]
    contents.fetch(ref for place in missing for ref in messages[place].parts)
    for place in missing:
        first, *rest = messages[place].glue
        parts = [contents.part(ref) for ref in messages[place].parts]
        pieces = (piece for part, glue in zip(parts, rest, strict=True) for piece in (part.content, glue.encode()))
        cache[place] = Rendered(first.encode() + b"".join(pieces), b"".join(part.salt for part in parts))
    return [cache[place] for place in places]

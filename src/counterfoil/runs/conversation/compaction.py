"""Makes a history fit its limit: old results are shortened first, and then whole turns are left out."""

from counterfoil.kernel.text import first_bytes
from counterfoil.project.model_settings import ModelSettings
from counterfoil.runs.conversation.history import envelope_of
from counterfoil.runs.conversation.rewrite import Rewrite
from counterfoil.runs.state.entries import Message, ModelReplied
from counterfoil.runs.state.ledger import BYTES_PER_TOKEN
from counterfoil.runs.storage.request_body import weight_of
from counterfoil.runs.storage.writer import RunSnapshot

DEFAULT_LIMIT = 400_000
"""For a model whose context window is not known."""
ASIDE_SHARE = 0.15
"""Of the limit, for the note, and as much again for a summary."""

_SMALLEST_LIMIT = 1_000
_ANSWER_TOKENS = 8_192
# A history is cut well below its limit, so that the provider's cache of its start stays useful for a while.
_KEPT_SHARE = 0.6
_KEPT_OF_A_RESULT = 200
_SHORTENED = "\n[Shortened: the rest of this result was left out, to fit the context.]"


def limit_of(snapshot: RunSnapshot) -> int:
    """How many bytes of messages the run's next request may have."""
    run, configured = snapshot.run, snapshot.manifest.limits.max_history_bytes
    room = room_in(snapshot.model, _bytes_per_token(snapshot))
    if room is not None:
        room = max(room - envelope_of(run, run.candidate).size, _SMALLEST_LIMIT)
    limit = min(filter(None, (configured, room)), default=DEFAULT_LIMIT)
    # The prompt's attachments cannot be cut, and their weight is a guess. It must not crowd out every result.
    limit += max(sum(map(weight_of, run.accepted.attachments)) - limit // 2, 0)
    return min(limit, run.history_limit or limit)


def room_in(model: ModelSettings, bytes_per_token: float = BYTES_PER_TOKEN) -> int | None:
    """How large a request leaves room in the model's context window for its reply, if that window is known."""
    if (window := model.context_window) is None:
        return None
    reply = min(model.max_output_tokens or min(_ANSWER_TOKENS, window // 4), window // 2)
    return int((window - reply) * bytes_per_token)


def compact(rewrite: Rewrite, limit: int) -> list[Message]:
    """Returns the messages that lost something, as they were, with the replies whose results are among them."""
    before, target = rewrite.messages.copy(), int(limit * _KEPT_SHARE)
    size, last_turn = sum(map(rewrite.size, before)), _last_turn(rewrite)
    for place in range(last_turn):
        if size > target:
            size -= _shorten(rewrite, place, _KEPT_OF_A_RESULT)
        size -= _detach(rewrite, place, size - target)
    size -= _leave_out(rewrite, 0, rewrite.prompt_at, "user", size - target)
    size -= _leave_out(rewrite, rewrite.prompt_at + 1, _last_turn(rewrite), "assistant", size - target)
    if (excess := size - int(limit * (1 - 2 * ASIDE_SHARE))) > 0 and (last := rewrite.messages[-1]).role == "results":
        lengths = [len(rewrite.writer.contents.part(ref).content) for ref in last.texts]
        excess -= _detach(rewrite, len(rewrite.messages) - 1, size - sum(lengths) - int(limit * (1 - ASIDE_SHARE)))
        _shorten(
            rewrite, len(rewrite.messages) - 1, max(_fair_share(lengths, sum(lengths) - excess), _KEPT_OF_A_RESULT)
        )
    kept = set(map(id, rewrite.messages))
    lost = {place for place, message in enumerate(before) if id(message) not in kept}
    return [before[place] for place in sorted(lost | {place - 1 for place in lost if before[place].role == "results"})]


def _fair_share(lengths: list[int], room: int) -> int:
    """The most that each of some texts may take if together they are to fit. Short ones leave more for the rest."""
    for left, length in zip(range(len(lengths), 0, -1), sorted(lengths), strict=True):
        if length * left > room:
            return max(room // left, 0)
        room -= length
    return max(lengths, default=0)


def _bytes_per_token(snapshot: RunSnapshot) -> float:
    """The usual figure, or less if the provider counted more tokens than that in the last request."""
    reply: ModelReplied | None = snapshot.run.last_reply
    if reply is None or not reply.usage.input:
        return BYTES_PER_TOKEN
    estimated = snapshot.run.attempts[reply.number - 1].request.reserved.input
    return min(max(BYTES_PER_TOKEN * estimated / reply.usage.input, 1), BYTES_PER_TOKEN)


def _last_turn(rewrite: Rewrite) -> int:
    """Where the last reply since the prompt is, or else the end."""
    places = reversed(range(rewrite.prompt_at, len(rewrite.messages)))
    return next((place for place in places if rewrite.messages[place].role == "assistant"), len(rewrite.messages))


def _shorten(rewrite: Rewrite, place: int, most: int) -> int:
    """Cut each long result of a message to about `most` bytes. Returns how many that saves."""
    writer, message = rewrite.writer, rewrite.messages[place]
    for index, ref in enumerate(message.texts if message.role == "results" else ()):
        written = len(writer.contents.part(ref).content)
        if written > most + 2 * len(_SHORTENED):
            text: str = writer.contents.json(ref)
            start = first_bytes(text.removesuffix(_SHORTENED), len(text.encode()) * most // written)
            rewrite.replace(place, index, writer.put_text(start + _SHORTENED, [ref.part]), "length")
    return rewrite.size(message) - rewrite.size(rewrite.messages[place])


def _detach(rewrite: Rewrite, place: int, excess: int) -> int:
    """Take attachments out of some results, the last first, until `excess` bytes are gone. Returns how many are."""
    message, freed = rewrite.messages[place], 0
    for each in reversed(message.attached if message.role == "results" else ()):
        if freed < excess:
            rewrite.detach(place, each, "length", "it was left out to fit the context")
            freed = rewrite.size(message) - rewrite.size(rewrite.messages[place])
    return freed


def _leave_out(rewrite: Rewrite, start: int, stop: int, opens_a_turn: str, excess: int) -> int:
    """Leave out whole turns from `start`, until `excess` bytes are gone or `stop` is reached. Returns the bytes."""
    end, freed = start, 0
    while end < stop and (freed < excess or (end > start and rewrite.messages[end].role != opens_a_turn)):
        freed += rewrite.size(rewrite.messages[end])
        end += 1
    if end > start:
        rewrite.leave_out(start, end, "length")
    return freed

"""Keeps from the model what an erasure has reached, and the text of a document that its user may no longer read."""

from counterfoil.journal.entries import PartRef
from counterfoil.journal.part_erasure import derived_from
from counterfoil.kernel.caller import Caller
from counterfoil.runs.conversation.exposure import REVISION_PREFIX, parts_condemned, revisions_given
from counterfoil.runs.conversation.rewrite import Rewrite
from counterfoil.runs.state.entries import Gap
from counterfoil.runs.storage.contents import ERASED, ContentErased
from counterfoil.runs.storage.writer import RunWriter

_STAND_INS: dict[Gap, str] = {
    "erased": ERASED,
    "unreadable": "[Withheld: this held text from a document that has been removed, or that the user may not read.]",
}


class Withheld:
    """Says which parts may not be sent for this user, by the grants as they are in this transaction."""

    def __init__(self, writer: RunWriter, owner: Caller) -> None:
        self._writer = writer
        self._copies: set[str] = set()
        self._still_readable: set[str] = set()
        self._wording = None
        if writer.snapshot.revisions is None:
            writer.snapshot.revisions = revisions_given(writer.tx, writer.run.id)
        if writer.snapshot.condemned is None:
            writer.snapshot.condemned = parts_condemned(writer.tx, writer.run.id)
        self._condemned = writer.snapshot.condemned
        given = writer.snapshot.revisions | {id for id in writer.run.quoted if id.startswith(REVISION_PREFIX)}
        if not given:
            return
        from counterfoil.knowledge import withdrawn_documents  # These bring in numpy.
        from counterfoil.search.quotation import QuotationMatcher

        if withdrawn := withdrawn_documents.withdrawn(writer.tx, owner, given):
            writer.tx.caller = owner
            self._copies, self._still_readable = _made_from(writer, withdrawn), _made_from(writer, given - withdrawn)
            texts = set(withdrawn_documents.texts_of(writer.tx, withdrawn)) - set(
                withdrawn_documents.texts_of(writer.tx, given - withdrawn)
            )
            self._wording = QuotationMatcher(sorted(texts))

    @property
    def anything(self) -> bool:
        """Whether a part that is still stored may have to be withheld."""
        return self._wording is not None or bool(self._condemned)

    def reason(self, ref: PartRef, *, typed: bool = False) -> Gap | None:
        """Why a part may not be sent. What the user has `typed` is theirs to send, whatever it quotes."""
        if ref.part in self._condemned or self._writer.contents.erased(ref):
            return "erased"
        if ref.part in self._copies:
            return "unreadable"
        if self._wording is None or typed or ref.media_type or ref.part in self._still_readable:
            return None
        return "unreadable" if self._wording.quoted_in(self._writer.contents.part(ref).content) else None


def withhold(rewrite: Rewrite, withheld: Withheld) -> None:
    """A reply goes, with its results. Any other part gives way to a stand-in.

    Raises `ContentErased` if the run's own prompt has been erased, since there is then nothing for it to do.
    """
    writer, messages = rewrite.writer, rewrite.messages
    for place in reversed(range(len(messages))):
        message = messages[place]
        for index, ref in enumerate(message.texts):
            why = withheld.reason(ref, typed=message.role == "user")
            if why == "erased" and ref == writer.run.accepted.prompt:
                raise ContentErased
            if why and message.role == "assistant":
                answered = any(following.role == "results" for following in messages[place + 1 : place + 2])
                rewrite.leave_out(place, place + 1 + answered, why)
            elif why and ref != writer.run.accepted.prompt:
                rewrite.replace(place, index, writer.put_text(_STAND_INS[why]), why, keep_attachments=False)
        if message.attachments:
            _withhold_attachments(rewrite, withheld, place)
    if rewrite.summary and (why := withheld.reason(rewrite.summary.parts[0])):
        rewrite.summary = None
        rewrite.replaced[why] += 1


def _withhold_attachments(rewrite: Rewrite, withheld: Withheld, place: int) -> None:
    for each in rewrite.messages[place].attached:
        if why := next(filter(None, (withheld.reason(ref, typed=True) for ref in each.parts)), None):
            if each in rewrite.writer.run.accepted.attachments:
                raise ContentErased
            rewrite.detach(place, each, why, "it was erased" if why == "erased" else "the user may no longer read it")


def _made_from(writer: RunWriter, sources: set[str]) -> set[str]:
    found = derived_from(writer.tx, sources)
    for part, its_sources in writer.sources.items():
        if not (found.isdisjoint(its_sources) and sources.isdisjoint(its_sources)):
            found.add(part)
    return found

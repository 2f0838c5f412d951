"""Keeps from the model what an erasure has reached, and the text of a document that its user may no longer read."""

from counterfoil.journal.entries import PartRef
from counterfoil.journal.part_erasure import derived_from
from counterfoil.kernel.caller import Caller
from counterfoil.runs.conversation.exposure import REVISION_PREFIX, parts_condemned, revisions_given
from counterfoil.runs.conversation.rewrite import Rewrite
from counterfoil.runs.state.entries import Gap
from counterfoil.runs.storage.contents import ERASED, ContentErased
from counterfoil.runs.storage.writer import Pen

_STAND_INS: dict[Gap, str] = {
    "erased": ERASED,
    "unreadable": "[Withheld: this held text from a document that has been removed, or that the user may not read.]",
}


class Withheld:
    """Says which parts may not be sent for this user, by the grants as they are in this transaction."""

    def __init__(self, pen: Pen, owner: Caller) -> None:
        self._pen = pen
        self._copies: set[str] = set()
        self._still_readable: set[str] = set()
        self._wording = None
        if pen.known.revisions is None:
            pen.known.revisions = revisions_given(pen.tx, pen.run.id)
        if pen.known.condemned is None:
            pen.known.condemned = parts_condemned(pen.tx, pen.run.id)
        self._condemned = pen.known.condemned
        given = pen.known.revisions | {id for id in pen.run.quoted if id.startswith(REVISION_PREFIX)}
        if not given:
            return
        from counterfoil.knowledge import withdrawn_documents  # These bring in numpy.
        from counterfoil.search.quotation import Wording

        if withdrawn := withdrawn_documents.withdrawn(pen.tx, owner, given):
            pen.tx.caller = owner
            self._copies, self._still_readable = _made_from(pen, withdrawn), _made_from(pen, given - withdrawn)
            texts = set(withdrawn_documents.texts_of(pen.tx, withdrawn)) - set(
                withdrawn_documents.texts_of(pen.tx, given - withdrawn)
            )
            self._wording = Wording(sorted(texts))

    @property
    def anything(self) -> bool:
        """Whether a part that is still stored may have to be withheld."""
        return self._wording is not None or bool(self._condemned)

    def reason(self, ref: PartRef, *, typed: bool = False) -> Gap | None:
        """Why a part may not be sent. What the user has `typed` is theirs to send, whatever it quotes."""
        if ref.part in self._condemned or self._pen.contents.erased(ref):
            return "erased"
        if ref.part in self._copies:
            return "unreadable"
        if self._wording is None or typed or ref.part in self._still_readable:
            return None
        return "unreadable" if self._wording.quoted_in(self._pen.contents.part(ref).content) else None


def withhold(rewrite: Rewrite, withheld: Withheld) -> None:
    """A reply goes, with its results. Any other part gives way to a stand-in.

    Raises `ContentErased` if the run's own prompt has been erased, since there is then nothing for it to do.
    """
    pen, messages = rewrite.pen, rewrite.messages
    for place in reversed(range(len(messages))):
        message = messages[place]
        for index, ref in enumerate(message.parts):
            why = withheld.reason(ref, typed=message.role == "user")
            if why == "erased" and ref == pen.run.accepted.prompt:
                raise ContentErased
            if why and message.role == "assistant":
                answered = any(following.role == "results" for following in messages[place + 1 : place + 2])
                rewrite.leave_out(place, place + 1 + answered, why)
            elif why and ref != pen.run.accepted.prompt:
                rewrite.replace(place, index, pen.put_text(_STAND_INS[why]), why)
    if rewrite.summary and (why := withheld.reason(rewrite.summary.parts[0])):
        rewrite.summary = None
        rewrite.replaced[why] += 1


def _made_from(pen: Pen, sources: set[str]) -> set[str]:
    found = derived_from(pen.tx, sources)
    for part, its_sources in pen.sources.items():
        if not (found.isdisjoint(its_sources) and sources.isdisjoint(its_sources)):
            found.add(part)
    return found

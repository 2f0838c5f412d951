"""Brings a run's history to what may and can be sent, before each request."""

from contextlib import suppress

from counterfoil.journal.entries import PartRef
from counterfoil.journal.keys import Keyring
from counterfoil.kernel.caller import Caller
from counterfoil.models.wires import wire_for
from counterfoil.project.model_settings import ModelSettings
from counterfoil.runs.contents import ContentErased
from counterfoil.runs.conversation import compaction, note, summary
from counterfoil.runs.conversation.rewrite import Rewrite
from counterfoil.runs.conversation.withholding import Withheld, withhold
from counterfoil.runs.entries import ModelReplied
from counterfoil.runs.history import current_request
from counterfoil.runs.record import Pen

_KEPT_OF_A_REFUSED_SIZE = 0.7


def prepare(pen: Pen, keys: Keyring, owner: Caller, *, too_long: bool = False) -> PartRef | None:
    """Rewrite the history if it needs that. Returns a request for a summary, if one is to be made first.

    With `too_long`, the provider has refused the history as it is, so its limit comes down.
    """
    run, withheld, limit = pen.run, Withheld(pen, owner), compaction.limit_of(pen.known)
    inherits = bool(run.accepted.history) and not run.attempts
    if not (too_long or inherits or run.summary or withheld.any_document):
        with suppress(ContentErased):
            if current_request(pen).message_bytes <= limit:
                return None
    rewrite, model, lost = Rewrite(pen), pen.manifest.summary_model, []
    if run.summary and isinstance(run.summary.outcome, ModelReplied):
        summary.insert(rewrite, run.summary.outcome, limit)
    withhold(rewrite, withheld)
    asides = [each for each in (rewrite.summary, rewrite.note) if each and not pen.contents.erased(each.parts[0])]
    size = sum(map(rewrite.size, [*asides, *rewrite.messages]))
    if too_long:
        limit = rewrite.limit = max(int(size * _KEPT_OF_A_REFUSED_SIZE), 1)
    if size > limit:
        lost = compaction.compact(rewrite, limit)
    note.renew(rewrite, keys, withheld, limit)
    asked = summary.request_for(rewrite, model, lost, limit) if model and lost else None
    rewrite.record()
    return asked


def change_model(pen: Pen, old: ModelSettings) -> bool:
    """Put the history into the present model's format, with no thinking in it. Returns whether that changed it."""
    rewrite = Rewrite(pen)
    rewrite.translate(wire_for(old))
    return rewrite.record()

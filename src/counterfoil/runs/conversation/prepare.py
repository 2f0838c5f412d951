"""Brings a run's history to what may and can be sent, before each request."""

from contextlib import suppress

from counterfoil.journal.keys import Keyring
from counterfoil.models.formats.registry import wire_for
from counterfoil.project.model_settings import ModelSettings
from counterfoil.runs.conversation import attachments, compaction, gap_note, summary
from counterfoil.runs.conversation.history import current_request
from counterfoil.runs.conversation.rewrite import Rewrite
from counterfoil.runs.conversation.withholding import Withheld, withhold
from counterfoil.runs.storage.contents import ContentErased
from counterfoil.runs.storage.writer import RunWriter

_KEPT_OF_A_REFUSED_SIZE = 0.7


def prepare(writer: RunWriter, keys: Keyring, withheld: Withheld, *, too_long: bool = False) -> None:
    """Rewrite the history if it needs that. With `too_long`, the provider has refused it, so its limit comes down."""
    run, limit = writer.run, compaction.limit_of(writer.snapshot)
    inherits = bool(run.accepted.history) and not run.attempts
    if not (too_long or inherits or run.summary_due or withheld.anything):
        with suppress(ContentErased):
            request = current_request(writer)
            if request.message_bytes <= limit and attachments.all_taken(writer.snapshot.model, request.attachments):
                return
    rewrite = Rewrite(writer)
    if run.summary_due:
        summary.insert(rewrite)
    withhold(rewrite, withheld)
    attachments.fit(rewrite)
    asides = [each for each in (rewrite.summary, rewrite.note) if each and not writer.contents.erased(each.parts[0])]
    size = sum(map(rewrite.size, [*asides, *rewrite.messages]))
    if too_long:
        limit = rewrite.limit = max(int(size * _KEPT_OF_A_REFUSED_SIZE), 1)
    if size > limit:
        lost = compaction.compact(rewrite, limit)
        rewrite.to_summarise = lost if writer.manifest.summary_model else []
    gap_note.renew(rewrite, keys, withheld, limit)
    rewrite.record()


def change_model(writer: RunWriter, old: ModelSettings) -> bool:
    """Put the history into the present model's format, with no thinking in it. Returns whether that changed it."""
    rewrite = Rewrite(writer)
    rewrite.translate(wire_for(old))
    return rewrite.record()

"""Keeps a request's attachments to those that its model takes. The model is told of each one that is left out."""

import re
from collections.abc import Sequence

from counterfoil.context.manifest import Manifest
from counterfoil.kernel.errors import Invalid
from counterfoil.models.attachments import AttachmentLimits, MeasuredAttachment
from counterfoil.models.providers import attachment_limits
from counterfoil.project.model_settings import ModelSettings
from counterfoil.runs.conversation.rewrite import Rewrite
from counterfoil.runs.state.entries import Attached, ModelFailed
from counterfoil.runs.storage.writer import RunWriter

# Old attachments are cut well below the limits, so that the provider's cache of the history stays useful for a while.
_KEPT_SHARE = 0.6
_MOST_OVERESTIMATE = 3
_ABOUT_AN_ATTACHMENT = re.compile(r"(\b|_)(images?|pdfs?|documents?|files?|vision|multi-?modal)(\b|_)", re.IGNORECASE)


def called(number: int, name: str | None = None) -> str:
    return f"Attachment {number} ({name})" if name else f"Attachment {number}"


def check_prompt(manifest: Manifest, attachments: Sequence[MeasuredAttachment | Attached]) -> None:
    """Raises `Invalid` unless the model, and each fallback, takes all of a prompt's attachments in one request."""
    for place, model in enumerate(manifest.candidates if attachments else ()):
        limits, who = attachment_limits(model), f"the {'fallback' if place else 'model'} {model.model or 'script'}"
        for number, each in enumerate(attachments, 1):
            if problem := limits.problem(each):
                name = each.attachment.name if isinstance(each, MeasuredAttachment) else None
                message = f"{called(number, name)} {problem.replace('the model', who)}."
                if each.media_type in limits.media_types:
                    raise Invalid("attachment_too_large", message, "Make it smaller, or use another model.")
                hint = "Use another model. If this one does take it, say so with `accepts` in its table."
                raise Invalid("attachment_not_supported", message, hint)
        tokens = sum(each.tokens for each in attachments)
        excess = limits.excess(attachments)
        if model.context_window and tokens > model.context_window * _MOST_OVERESTIMATE:
            excess = excess or f"about {tokens:,} tokens, and the model takes {model.context_window:,}"
        if excess:
            message = f"The prompt has {excess.replace('the model', who)}."
            raise Invalid("attachment_too_large", message, "Attach less, or use another model.")


def all_taken(model: ModelSettings, attachments: Sequence[Attached]) -> bool:
    if not attachments:
        return True
    limits = attachment_limits(model)
    return not (any(map(limits.problem, attachments)) or limits.excess(attachments))


def fit(rewrite: Rewrite) -> None:
    """Leave out what the model does not take, and then the oldest if there are too many. The prompt's own stay."""
    if not _removable(rewrite):
        return
    limits = attachment_limits(rewrite.writer.snapshot.model)
    for place, each in _removable(rewrite):
        if problem := limits.problem(each):
            rewrite.detach(place, each, "unsupported", f"it {problem}")
    _leave_out_the_oldest(rewrite, limits)


def leave_out_if_refused(writer: RunWriter, failure: ModelFailed) -> bool:
    """If the provider objected to an attachment, leave out all but the prompt's own. Returns whether any went.

    Nothing tells beforehand whether a model on somebody's own server reads images. Without this, one tool's screenshot
    would fail its run, and every later turn of the thread.
    """
    words = writer.contents.json(failure.detail)["message"].partition(": ")[2]
    if failure.code not in ("provider_refused", "provider_not_found", "provider_error"):
        return False
    if not _ABOUT_AN_ATTACHMENT.search(words) or not (removable := _removable(rewrite := Rewrite(writer))):
        return False
    for place, each in removable:
        rewrite.detach(place, each, "unsupported", "the model's provider refused a request that had it")
    return rewrite.record()


def _leave_out_the_oldest(rewrite: Rewrite, limits: AttachmentLimits) -> None:
    kept, removable = list(rewrite.writer.run.accepted.attachments), _removable(rewrite)
    if not limits.excess([*kept, *(each for _, each in removable)]):
        return
    for place, each in sorted(removable, key=lambda found: -found[0]):
        if limits.excess([*kept, each], 1 if place == len(rewrite.messages) - 1 else _KEPT_SHARE):
            rewrite.detach(place, each, "length", "a request can carry only so many")
        else:
            kept.append(each)


def _removable(rewrite: Rewrite) -> list[tuple[int, Attached]]:
    own = rewrite.writer.run.accepted.attachments
    found = ((place, each) for place, message in enumerate(rewrite.messages) for each in message.attached)
    return [(place, each) for place, each in found if each not in own]

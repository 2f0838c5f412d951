"""Whether a draft can be taken: the operator's terms, and the catalogue's call for proposals."""

from datetime import datetime

from counterfoil.events.catalogue.contract import IntakeTerms
from counterfoil.events.catalogue.index import CatalogueIndex
from counterfoil.events.catalogue.passages import window_in_words
from counterfoil.events.catalogue.records import Call, Event
from counterfoil.events.intake.contract import Draft
from counterfoil.kernel.digests import digest
from counterfoil.kernel.errors import Conflict, NotFound
from counterfoil.project.folder import Folder
from counterfoil.project.settings import IntakeSettings

_SEE_CALLS = "See which calls there are: counterfoil catalogue participate"


def terms_in_force(folder: Folder) -> IntakeSettings:
    if (settings := folder.settings().intake) is None:
        hint = (
            "Export the draft and send it yourself. An operator switches intake on with [intake] in counterfoil.toml."
        )
        raise Conflict("intake_off", "Proposals are not taken here.", hint)
    return settings


def policy_of(settings: IntakeSettings) -> str:
    """The digest of what a participant agrees to. Quotas are no part of it."""
    return digest(IntakeTerms.of(settings).model_dump_json().encode())


def call_for(listing: CatalogueIndex, draft: Draft, now: datetime) -> tuple[Event | None, Call | None]:
    """The call that best fits a talk or a workshop: an open one first, and one that is taken here. Others need none."""
    try:
        event = listing.event(draft.event) if draft.event else None
    except NotFound as error:  # Its message would repeat what the participant typed.
        raise NotFound(error.code, "The catalogue does not have the draft's event.", error.hint) from None
    if event is None or draft.kind not in ("talk", "workshop"):
        return event, None
    calls = [call for call in event.calls if draft.kind in call.kinds]
    if not calls:
        raise Conflict("no_call", f"{event.title} has no call for a {draft.kind}.", _SEE_CALLS)
    order = ("open", "upcoming", "closed")
    return event, min(calls, key=lambda call: (order.index(event.state_of(call, now)), call.url is not None))


def require_open(event: Event, call: Call, now: datetime) -> None:
    if (state := event.state_of(call, now)) != "open":
        window = f" ({window_in_words(call)})" if any(call.span) else ""
        message = f"{call.title} for {event.title} is {'closed' if state == 'closed' else 'not open yet'}{window}."
        raise Conflict("call_not_open", message, _SEE_CALLS)
    if call.url:
        raise Conflict("call_is_elsewhere", f"{call.title} takes proposals at {call.url}", "Export the draft for it.")

"""From a draft to a preview, and from a preview to a receipt."""

from sqlalchemy import func, select

from counterfoil.events.catalogue.contract import IntakeTerms
from counterfoil.events.catalogue.snapshot_cache import SnapshotCache
from counterfoil.events.intake import drafts
from counterfoil.events.intake.call_for_proposals import call_for, policy_of, require_open, terms_in_force
from counterfoil.events.intake.contract import Compose, Draft, Prepared, Receipt, Submit
from counterfoil.events.intake.deletion import delete
from counterfoil.events.intake.proposals import Query, Stored, changing, expired, kept, move, receipt
from counterfoil.events.intake.tables import PREVIEW, proposals
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.errors import Conflict, Invalid, NotFound
from counterfoil.kernel.ids import new_id
from counterfoil.project.folder import Folder
from counterfoil.project.settings import IntakeSettings
from counterfoil.store.queries import find_by_prefix
from counterfoil.store.transactions import Store, Tx

MAX_PREVIEWS = 10
TRIES_PER_PLACE = 3
"""Withdrawing frees a place, but leaves a record and costs a compaction, so it cannot go on for ever."""

_AGAIN = "Prepare the draft again, and read the new preview."


def prepare(intake: Store, snapshots: SnapshotCache, folder: Folder, caller: Caller, request: Compose) -> Prepared:
    """The same draft on the same terms gives the same preview, so a client may safely start again from here."""
    settings, draft = terms_in_force(folder), request.whole()
    if missing := drafts.missing(draft):
        raise Invalid("draft_incomplete", f"The draft still needs: {', '.join(missing)}.", "Add them, and try again.")
    with changing(intake, caller) as tx:
        event, call = call_for(snapshots.catalogue(), draft, tx.now)
        draft = draft.model_copy(update={"event": event.id if event else ""})
        delete(tx, caller.tenant, expired(folder, tx.now))
        held = tx.execute(_own(caller).where(proposals.c.draft == draft.model_dump_json())).all()
        row = next((each for each in held if each.state != PREVIEW or each.policy == policy_of(settings)), None)
        if row is None or row.state == PREVIEW:
            if event and call:
                require_open(event, call, tx.now)
            _require_room(tx, folder, settings)
            row = row or _keep(tx, draft, call.id if call else None, settings)
    return Prepared(
        preview=row.preview,
        expires_at=row.expires_at,
        draft=draft,
        markdown=drafts.markdown(draft),
        terms=IntakeTerms.of(settings),
        submitted_as=None if row.state == PREVIEW else row.id,
    )


def submit(intake: Store, snapshots: SnapshotCache, folder: Folder, caller: Caller, request: Submit) -> Receipt:
    """The time, the terms and the catalogue are all read after the lock is taken, however long that took."""
    if not request.confirm:
        hint = "Show the participant the preview and its privacy notice. If they agree, send confirm as true."
        raise Invalid("confirmation_needed", "Nothing is submitted without confirmation.", hint)
    if not intake.backend.exists():
        terms_in_force(folder)
    with changing(intake, caller) as tx:
        row = _preview(tx, folder, request.preview)
        if row.state == "withdrawn":
            raise Conflict("proposal_withdrawn", f"It was submitted as {row.id}, and then withdrawn.", _AGAIN)
        if row.state == PREVIEW:
            settings = terms_in_force(folder)
            if tx.now >= row.expires_at:
                raise Conflict("preview_expired", "The preview has expired. Nothing was submitted.", _AGAIN)
            if row.policy != policy_of(settings):
                raise Conflict("policy_changed", "The privacy notice or the retention period has changed.", _AGAIN)
            event, call = call_for(snapshots.catalogue(), Draft.model_validate_json(row.draft), tx.now)
            if event and call:
                require_open(event, call, tx.now)
            _require_room(tx, folder, settings)
            stamped = {"at": tx.now, "expires_at": tx.now + settings.retention, "call": call.id if call else None}
            row = move(tx, row.id, "submitted", note=None, **stamped)
    return receipt(row)


def _own(caller: Caller) -> Query:
    return select(proposals).where(proposals.c.tenant == caller.tenant, proposals.c.owner == caller.id)


def _preview(tx: Tx, folder: Folder, prefix: str) -> Stored:
    mine = _own(tx.caller).where((proposals.c.state == PREVIEW) | ~expired(folder, tx.now))
    try:
        return find_by_prefix(tx, mine, proposals.c.preview, prefix, noun="preview", kind="prv")
    except NotFound as error:
        raise NotFound(error.code, "You have no such preview. It may have expired.", _AGAIN) from None


def _keep(tx: Tx, draft: Draft, call: str | None, settings: IntakeSettings) -> Stored:
    """A new preview. If the participant has too many, it takes the place of their oldest."""
    previews = _own(tx.caller).where(proposals.c.state == PREVIEW).with_only_columns(proposals.c.id)
    oldest = tx.execute(previews.order_by(proposals.c.at.desc()).offset(MAX_PREVIEWS - 1)).scalars().all()
    delete(tx, tx.caller.tenant, proposals.c.id.in_(oldest))
    adding = proposals.insert().values(
        id=new_id("prp"),
        tenant=tx.caller.tenant,
        owner=tx.caller.id,
        preview=new_id("prv"),
        state=PREVIEW,
        kind=draft.kind,
        event=draft.event or None,
        call=call,
        policy=policy_of(settings),
        draft=draft.model_dump_json(),
        at=tx.now,
        expires_at=tx.now + settings.preview_ttl,
    )
    return tx.execute(adding.returning(proposals)).one()


def _require_room(tx: Tx, folder: Folder, settings: IntakeSettings) -> None:
    live, mine = proposals.c.state != "withdrawn", proposals.c.owner == tx.caller.id
    total, held, tried = (
        tx.execute(select(func.count()).where(*kept(tx, folder), which)).scalar_one()
        for which in (live, live & mine, mine)
    )
    if held >= settings.max_per_participant:
        message = f"You have {held} proposals, which is as many as one participant may."
        raise Conflict("quota_exceeded", message, "Withdraw one, or ask the organiser.")
    if tried >= TRIES_PER_PLACE * settings.max_per_participant:
        raise Conflict("quota_exceeded", "You have submitted and withdrawn too many proposals.", "Ask the organiser.")
    if total >= settings.max_total:
        raise Conflict("intake_full", "No more proposals can be taken.", "Export the draft, and ask the organiser.")

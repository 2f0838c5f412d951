"""Drafts. Each handler is a function of its request and the catalogue: nothing is stored, and nothing is sent."""

from counterfoil.events.catalogue.field_types import as_markdown
from counterfoil.events.catalogue.snapshot_cache import SnapshotCache
from counterfoil.events.catalogue.views import CallView
from counterfoil.events.intake.call_for_proposals import call_for, require_open, terms_in_force
from counterfoil.events.intake.contract import Compose, Draft, Drafted, Export, Exported, Kind, Previewed
from counterfoil.kernel.errors import Error
from counterfoil.project.folder import Folder

NOTHING_SENT = "This is a draft. Nothing has been stored or sent."

_NEEDS: dict[Kind, tuple[str, ...]] = {
    "talk": ("event", "title", "summary", "name", "email"),
    "workshop": ("event", "title", "summary", "minutes", "requirements", "name", "email"),
    "event-idea": ("title", "summary"),
    "feedback": ("summary",),
}


def draft(request: Compose) -> Drafted:
    whole = request.whole()
    return Drafted(draft=whole, ready=not missing(whole), missing=missing(whole), notice=NOTHING_SENT)


def preview(snapshots: SnapshotCache, folder: Folder, request: Compose) -> Previewed:
    whole, listing, now = request.whole(), snapshots.catalogue(), snapshots.now()
    shown = obstacle = None
    try:
        event, call = call_for(listing, whole, now)
        if event and call:
            shown = CallView.of(listing, event, call, now)
            require_open(event, call, now)
        terms_in_force(folder)
    except Error as refusal:
        obstacle = str(refusal)
    return Previewed(**dict(draft(request)), markdown=markdown(whole), call=shown, obstacle=obstacle)


def export(request: Export) -> Exported:
    whole = request.whole()
    content = markdown(whole) if request.format == "markdown" else whole.model_dump_json(indent=2) + "\n"
    return Exported(format=request.format, content=content, missing=missing(whole))


def missing(draft: Draft) -> dict[str, str]:
    return {name: Draft.model_fields[name].description or "" for name in _NEEDS[draft.kind] if not getattr(draft, name)}


def markdown(draft: Draft) -> str:
    """What the participant typed is escaped, so that it renders as the text that it is."""
    facts = ("kind", "event", "audience", "minutes", "name", "email")
    blocks = [
        f"# {as_markdown(draft.title or draft.kind.replace('-', ' ').capitalize())}",
        "\n".join(
            f"- {name.capitalize()}: {as_markdown(str(value))}" for name in facts if (value := getattr(draft, name))
        ),
    ]
    for name in ("summary", "requirements", "bio"):
        if value := getattr(draft, name):
            blocks += [f"## {name.capitalize()}", as_markdown(value)]
    return "\n\n".join(blocks) + "\n"

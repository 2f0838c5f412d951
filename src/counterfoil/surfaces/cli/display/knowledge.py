import textwrap
from collections.abc import Sequence

from counterfoil.erasure.contract import Removed
from counterfoil.kernel.contract import Page, Skipped
from counterfoil.knowledge.contract import Checked, DocumentDetail, DocumentView, Embedded, Hits, Ingested, Shared
from counterfoil.surfaces.cli.display import erasures
from counterfoil.surfaces.cli.terminal import Screen

_SHOWN_PROBLEMS = 20


def on_add(screen: Screen, result: Ingested) -> None:
    note_skipped(screen, result.skipped, result.warnings)
    counts = {
        "updated": result.updated,
        "unchanged": result.unchanged,
        "out of date": result.stale,
        "removed": result.removed,
        "skipped": len(result.skipped),
        "ignored as not documents": result.ignored,
    }
    rest = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    screen.line(f"Collection {result.collection}: {result.added:,} added{rest}.")
    if result.needs_embedding:
        screen.aside(f"Keyword search works now. For vectors: {screen.command('knowledge embed')}")
    elif result.added:
        screen.aside(f"Next: {screen.command('ask QUESTION')}")


on_import = on_upload = on_add


def note_skipped(screen: Screen, skipped: Sequence[Skipped], warnings: Sequence[str]) -> None:
    for each in skipped[:_SHOWN_PROBLEMS]:
        place = "" if each.source in each.message else f"{each.source}: "
        screen.aside(f"Skipped: {place}{each.message} {each.hint or ''}".rstrip())
    if len(skipped) > _SHOWN_PROBLEMS:
        screen.aside(f"Skipped {len(skipped) - _SHOWN_PROBLEMS:,} more. To see them all, add --json.")
    for warning in warnings[:_SHOWN_PROBLEMS]:
        screen.aside(f"Warning: {warning}")
    if len(warnings) > _SHOWN_PROBLEMS:
        screen.aside(f"There are {len(warnings) - _SHOWN_PROBLEMS:,} more warnings. To see them all, add --json.")


def on_search(screen: Screen, hits: Hits) -> None:
    from counterfoil.answers.lookup import excerpt

    if not hits.items:
        screen.line("Nothing that you can read matches.")
    for rank, hit in enumerate(hits.items, 1):
        screen.table((), [(f"{rank}. {hit.document}, {hit.locator}", f"({hit.collection}, {hit.score:.2f})")])
        shown = " ".join((excerpt(hit.text, hits.query) if hit.text else hit.title).split())
        screen.prose(textwrap.fill(shown, 100, initial_indent="   ", subsequent_indent="   ") + "\n")
    note_vectors(screen, hits.vectors_pending, hits.warning)


def note_vectors(
    screen: Screen, pending: int, warning: str | None, things: str = "Passages", noun: str = "knowledge"
) -> None:
    if warning:
        screen.aside(f"Warning: {warning}")
    if pending:
        screen.aside(f"{things} with no vector yet: {pending:,}. To compute them: {screen.command(f'{noun} embed')}")


def on_show(screen: Screen, document: DocumentDetail) -> None:
    facts = [
        ("document", document.document),
        ("collection", document.collection),
        ("revision", document.revision),
        ("changed", document.updated_at),
        *([("removed", document.reason)] if document.removed else [("title", document.title)]),
        ("readers", _readers(document)),
    ]
    screen.table((), facts)
    if len(document.history) > 1:
        screen.line()
        rows = [(each.number, each.change, each.at, each.author, each.allow) for each in document.history]
        screen.table(("REVISION", "CHANGE", "AT", "BY", "SHARED WITH"), rows)
    for passage in document.items:
        screen.line(f"\n[{passage.locator}]")
        screen.prose(passage.text)
    if document.next:
        screen.aside(f"There is more. Add: --cursor {document.next}")


def on_list(screen: Screen, page: Page[DocumentView]) -> None:
    rows = [(each.document, each.collection, each.passages, each.updated_at, _readers(each)) for each in page.items]
    empty = f"No documents that you can read. Add some: {screen.command('knowledge add PATH')}"
    screen.page(page, ("DOCUMENT", "COLLECTION", "PASSAGES", "CHANGED", "READERS"), rows, empty=empty)


def on_share(screen: Screen, document: Shared) -> None:
    note_skipped(screen, (), document.warnings)
    screen.line(f"{document.document} can now be read by: {_readers(document)}.")


def on_remove(screen: Screen, document: Removed) -> None:
    if document.receipt:
        erasures.on_show(screen, document.receipt)
    elif document.removed:
        screen.line(f"Removed {document.document}. No search finds it, and its revisions are kept.")
    else:
        screen.line(f"Kept {document.document}: its sequence number, {document.sequence}, is later.")


def on_check(screen: Screen, result: Checked) -> None:
    if not result.problems:
        screen.line("The index agrees with the canonical revisions.")
        return
    screen.table(("DOCUMENT", "PROBLEM"), [(each.document or each.revision, each.message) for each in result.problems])
    screen.line("Repaired." if result.repaired else f"Next: {screen.command('knowledge check --repair')}")


def on_embed(screen: Screen, result: Embedded) -> None:
    screen.line(f"Of the passages that you can read: {result.embedded:,} embedded, {result.pending:,} still pending.")


def _readers(document: DocumentView) -> str:
    return ", ".join([f"{document.owner} (owner)", *document.allow])

"""Terminal output of the `memory` commands."""

import textwrap

from counterfoil.kernel import jsontext
from counterfoil.kernel.contract import Page
from counterfoil.memory.contract import Added, Contradiction, Embedded, Exported, Hits, Imported, Memory, Resolution
from counterfoil.surfaces.cli.display import erasures
from counterfoil.surfaces.cli.display.knowledge import note_skipped, note_vectors
from counterfoil.surfaces.cli.formatting import brief
from counterfoil.surfaces.cli.terminal import Terminal

on_forget = erasures.on_show


def on_add(terminal: Terminal, memory: Added) -> None:
    if memory.id in memory.evicted:
        terminal.line("Not kept: this scope's working memory is full of more important things.")
    elif memory.repeated:
        terminal.line(f"Already known as {memory.id}, now told {memory.seen} times.")
    else:
        terminal.line(f"Remembered as {memory.id} ({memory.kind}).")
    if others := [id for id in memory.evicted if id != memory.id]:
        terminal.aside(f"To make room, {', '.join(others)} was dropped.")
    if memory.conflicts:
        terminal.aside(
            f"It contradicts {', '.join(memory.conflicts)}. Both are kept. See: {terminal.command('memory conflicts')}"
        )


def on_recall(terminal: Terminal, hits: Hits) -> None:
    if not hits.items:
        terminal.line("No memory matches.")
    for rank, hit in enumerate(hits.items, 1):
        terminal.line(f"{rank}. {hit.id}  {hit.kind}, {hit.at:%Y-%m-%d}" + (f", {hit.speaker}" if hit.speaker else ""))
        terminal.prose(textwrap.fill(brief(hit.text, 500), 100, initial_indent="   ", subsequent_indent="   "))
        if hit.conflicts:
            terminal.line(f"   Contradicted by {', '.join(hit.conflicts)}.")
        parts = " + ".join(f"{name} {part:.2f}" for name, part in hit.explain.items())
        terminal.line(f"   {hit.score:.2f} = {parts.replace('+ -', '- ')}\n")
    note_vectors(terminal, hits.vectors_pending, hits.warning, "Memories", "memory")


def on_list(terminal: Terminal, page: Page[Memory]) -> None:
    rows = [(each.id, each.kind, each.at, _status(each), brief(each.text)) for each in page.items]
    empty = f"No memories. Add one: {terminal.command('memory add TEXT')}"
    terminal.page(page, ("ID", "KIND", "AT", "NOTE", "TEXT"), rows, empty=empty)


def on_show(terminal: Terminal, memory: Memory) -> None:
    facts = {
        "memory": memory.id,
        "kind": memory.kind,
        "scope": f"{memory.scope} {memory.within or ''}",
        "fact": memory.subject and f"{memory.subject} / {memory.predicate} / {memory.value}",
        "valid from": memory.valid_from,
        "valid to": memory.valid_to,
        "contradicted by": memory.conflicts,
        "superseded": memory.resolved_at,
        "superseded by": memory.superseded_by,
        "because": memory.reason,
        "name": memory.name,
        "steps": memory.steps and jsontext.encode(memory.steps).decode(),
        "speaker": memory.speaker,
        "thread": memory.thread,
        "at": memory.at,
        "source": memory.source,
        "method": memory.method + (f", in {memory.origin}" if memory.origin else ""),
        "untrusted": "its run had read untrusted text" if memory.untrusted else None,
        "importance": memory.importance,
        "verification": memory.verification,
        "times told": memory.seen,
        "kept until": memory.expires_at or "forgotten",
    }
    terminal.fields(facts)
    terminal.prose(f"\n{memory.text}")


def on_conflicts(terminal: Terminal, page: Page[Contradiction]) -> None:
    rows = [
        (each.subject, each.predicate, brief(fact.value or ""), fact.valid_from or fact.at, fact.valid_to, fact.id)
        for each in page.items
        for fact in each.facts
    ]
    terminal.page(page, ("SUBJECT", "PREDICATE", "VALUE", "FROM", "TO", "ID"), rows, empty="No contradictions.")
    if rows:
        terminal.aside(f"Say which is right: {terminal.command('memory resolve ID --reason WHY')}")


def on_resolve(terminal: Terminal, winner: Resolution) -> None:
    terminal.line(f"{winner.id} stands. Kept as history: {', '.join(each.id for each in winner.superseded)}.")


def on_import(terminal: Terminal, result: Imported) -> None:
    note_skipped(terminal, result.skipped, result.warnings)
    counts = {"already there": result.unchanged, "forgotten": result.forgotten, "skipped": len(result.skipped)}
    terminal.line(f"{result.added:,} added" + "".join(f", {n:,} {what}" for what, n in counts.items() if n) + ".")
    if result.needs_embedding:
        terminal.aside(f"Recall by keyword works now. For vectors: {terminal.command('memory embed')}")


def on_export(terminal: Terminal, result: Exported) -> None:
    for line in result.items or ():
        terminal.raw(jsontext.encode(line) + b"\n")
    if result.file:
        terminal.line(f"Wrote {result.count:,} memories to {result.file}.")


def on_embed(terminal: Terminal, result: Embedded) -> None:
    terminal.line(f"{result.embedded:,} embedded, {result.pending:,} still pending.")


def _status(memory: Memory) -> str | None:
    scoped = f"{memory.scope} {memory.within}" if memory.within else None
    status = "superseded" if memory.resolved_at else "contradicted" if memory.conflicts else scoped
    return ", ".join(filter(None, ["untrusted", status])) if memory.untrusted else status

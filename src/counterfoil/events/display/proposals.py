from counterfoil.events.intake.contract import (
    Drafted,
    Exported,
    Prepared,
    Previewed,
    Proposal,
    Proposals,
    Receipt,
    Reviewed,
    Withdrawal,
)
from counterfoil.events.intake.drafts import markdown
from counterfoil.surfaces.cli.formatting import brief
from counterfoil.surfaces.cli.terminal import Terminal


def on_draft(terminal: Terminal, drafted: Drafted) -> None:
    terminal.fields({name: brief(str(value)) for name, value in drafted.draft if value})
    _note_missing(terminal, drafted.missing)
    terminal.aside(drafted.notice)
    if drafted.ready:
        terminal.aside(f"It is complete. Next, with the same flags: {terminal.command('proposals preview')}")


def on_preview(terminal: Terminal, previewed: Previewed) -> None:
    terminal.prose(previewed.markdown)
    _note_missing(terminal, previewed.missing)
    terminal.aside(previewed.notice)
    if previewed.obstacle:
        terminal.aside(previewed.obstacle)
    elif previewed.ready:
        terminal.aside(f"To submit it, with the same flags: {terminal.command('proposals prepare')}")


def on_export(terminal: Terminal, exported: Exported) -> None:
    terminal.prose(exported.content.rstrip("\n"))
    _note_missing(terminal, exported.missing)


def on_prepare(terminal: Terminal, prepared: Prepared) -> None:
    terminal.prose(prepared.markdown)
    if prepared.submitted_as:
        terminal.line(f"You have already submitted this, as {prepared.submitted_as}.")
        return
    terminal.prose(f"Privacy notice: {prepared.terms.privacy_notice}")
    terminal.line(f"If you submit it, it is kept for {prepared.terms.retention}. The organiser has not seen it yet.")
    submit = terminal.command(f"proposals submit {prepared.preview}")
    terminal.line(f"Next, before {prepared.expires_at.astimezone():%H:%M}: {submit}")


def on_submit(terminal: Terminal, receipt: Receipt) -> None:
    terminal.line(f"Submitted as {receipt.id}, to be kept until {receipt.kept_until:%Y-%m-%d} at the latest.")
    terminal.line(receipt.notice)
    terminal.line(f"Next: {terminal.command(f'proposals status {receipt.id}')}")


def on_status(terminal: Terminal, page: Proposals) -> None:
    rows = [(*_row(each), each.history[-1].note) for each in page.items]
    terminal.page(page, (*_HEADER, "NOTE"), rows, empty="You have no proposals.")


def on_withdraw(terminal: Terminal, withdrawal: Withdrawal) -> None:
    terminal.line(
        f"Withdrew {withdrawal.id}. Its text is erased{', and that is verified' if withdrawal.verified else ''}."
    )
    for line in withdrawal.not_covered:
        terminal.line(f"Not covered: {line}")


def on_review(terminal: Terminal, reviewed: Reviewed) -> None:
    if reviewed.action == "list":
        rows = [(*_row(each), each.participant) for each in reviewed.items]
        terminal.page(reviewed, (*_HEADER, "PARTICIPANT"), rows, empty="No proposals.")
    elif reviewed.action == "export":
        terminal.line(f"Wrote {reviewed.count} proposals to {reviewed.file}. Withdrawal and retention do not reach it.")
    elif reviewed.action == "purge":
        terminal.line(f"Removed {reviewed.count} proposals and previews whose time was up.")
    elif reviewed.action == "decide":
        terminal.line(f"{reviewed.items[0].id} is {reviewed.items[0].state}. Nothing has been published or scheduled.")
    else:
        (proposal,) = reviewed.items
        terminal.fields({"id": proposal.id, "participant": proposal.participant, "kept until": proposal.kept_until})
        terminal.prose("\n" + (markdown(proposal.draft) if proposal.draft else "Its text has been erased.\n"))
        terminal.table(("AT", "STATE", "NOTE"), [(each.at, each.state, each.note) for each in proposal.history])


_HEADER = ("ID", "STATE", "SUBMITTED", "KIND", "EVENT", "TITLE")


def _row(proposal: Proposal) -> tuple[object, ...]:
    title = brief(proposal.draft.title or proposal.draft.summary, 50) if proposal.draft else None
    return proposal.id, proposal.state, proposal.submitted_at, proposal.kind, proposal.event, title


def _note_missing(terminal: Terminal, missing: dict[str, str]) -> None:
    if missing:
        terminal.aside("\n".join(["It still needs:", *(f"  --{name:<14}{what}" for name, what in missing.items())]))

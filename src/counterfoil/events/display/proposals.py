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
from counterfoil.surfaces.cli.terminal import Screen


def on_draft(screen: Screen, drafted: Drafted) -> None:
    screen.fields({name: brief(str(value)) for name, value in drafted.draft if value})
    _note_missing(screen, drafted.missing)
    screen.aside(drafted.notice)
    if drafted.ready:
        screen.aside(f"It is complete. Next, with the same flags: {screen.command('proposals preview')}")


def on_preview(screen: Screen, previewed: Previewed) -> None:
    screen.prose(previewed.markdown)
    _note_missing(screen, previewed.missing)
    screen.aside(previewed.notice)
    if previewed.obstacle:
        screen.aside(previewed.obstacle)
    elif previewed.ready:
        screen.aside(f"To submit it, with the same flags: {screen.command('proposals prepare')}")


def on_export(screen: Screen, exported: Exported) -> None:
    screen.prose(exported.content.rstrip("\n"))
    _note_missing(screen, exported.missing)


def on_prepare(screen: Screen, prepared: Prepared) -> None:
    screen.prose(prepared.markdown)
    if prepared.submitted_as:
        screen.line(f"You have already submitted this, as {prepared.submitted_as}.")
        return
    screen.prose(f"Privacy notice: {prepared.terms.privacy_notice}")
    screen.line(f"If you submit it, it is kept for {prepared.terms.retention}. The organiser has not seen it yet.")
    submit = screen.command(f"proposals submit {prepared.preview}")
    screen.line(f"Next, before {prepared.expires_at.astimezone():%H:%M}: {submit}")


def on_submit(screen: Screen, receipt: Receipt) -> None:
    screen.line(f"Submitted as {receipt.id}, to be kept until {receipt.kept_until:%Y-%m-%d} at the latest.")
    screen.line(receipt.notice)
    screen.line(f"Next: {screen.command(f'proposals status {receipt.id}')}")


def on_status(screen: Screen, page: Proposals) -> None:
    rows = [(*_row(each), each.history[-1].note) for each in page.items]
    screen.page(page, (*_HEADER, "NOTE"), rows, empty="You have no proposals.")


def on_withdraw(screen: Screen, withdrawal: Withdrawal) -> None:
    screen.line(
        f"Withdrew {withdrawal.id}. Its text is erased{', and that is verified' if withdrawal.verified else ''}."
    )
    for line in withdrawal.not_covered:
        screen.line(f"Not covered: {line}")


def on_review(screen: Screen, reviewed: Reviewed) -> None:
    if reviewed.action == "list":
        rows = [(*_row(each), each.participant) for each in reviewed.items]
        screen.page(reviewed, (*_HEADER, "PARTICIPANT"), rows, empty="No proposals.")
    elif reviewed.action == "export":
        screen.line(f"Wrote {reviewed.count} proposals to {reviewed.file}. Withdrawal and retention do not reach it.")
    elif reviewed.action == "purge":
        screen.line(f"Removed {reviewed.count} proposals and previews whose time was up.")
    elif reviewed.action == "decide":
        screen.line(f"{reviewed.items[0].id} is {reviewed.items[0].state}. Nothing has been published or scheduled.")
    else:
        (proposal,) = reviewed.items
        screen.fields({"id": proposal.id, "participant": proposal.participant, "kept until": proposal.kept_until})
        screen.prose("\n" + (markdown(proposal.draft) if proposal.draft else "Its text has been erased.\n"))
        screen.table(("AT", "STATE", "NOTE"), [(each.at, each.state, each.note) for each in proposal.history])


_HEADER = ("ID", "STATE", "SUBMITTED", "KIND", "EVENT", "TITLE")


def _row(proposal: Proposal) -> tuple[object, ...]:
    title = brief(proposal.draft.title or proposal.draft.summary, 50) if proposal.draft else None
    return proposal.id, proposal.state, proposal.submitted_at, proposal.kind, proposal.event, title


def _note_missing(screen: Screen, missing: dict[str, str]) -> None:
    if missing:
        screen.aside("\n".join(["It still needs:", *(f"  --{name:<14}{what}" for name, what in missing.items())]))

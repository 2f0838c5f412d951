import json
import shlex

from counterfoil.admin.drill.contract import DemoReport, DrillReport
from counterfoil.app.contract import CompletionScript, Initialised, McpEntry, Served
from counterfoil.surfaces.cli.display import runs
from counterfoil.surfaces.cli.formatting import count
from counterfoil.surfaces.cli.terminal import Screen
from counterfoil.workers.contract import BackedUp, Diagnosis, Migrated, Restored, Worked

on_run = runs.outcome
on_verify = runs.on_verify


def on_init(screen: Screen, made: Initialised) -> None:
    screen.table((), [("wrote", name) for name in made.written] + [("kept", name) for name in made.kept], indent="  ")
    screen.line(f"Next: counterfoil -C {shlex.quote(made.directory)} run 'Where is order A1?'")


def on_completion(screen: Screen, completion: CompletionScript) -> None:
    screen.raw(completion.script.encode())


def on_serve(screen: Screen, served: Served) -> None:
    screen.aside(f"No longer serving {served.url}.")


def on_worker(screen: Screen, worked: Worked) -> None:
    screen.line(f"Worker {worked.id} has stopped. It took up a run {count(worked.taken, 'time')}.")


def on_doctor(screen: Screen, diagnosis: Diagnosis) -> None:
    rows: list[tuple[str, str, str]] = []
    for check in diagnosis.checks:
        rows.append((check.state, check.name, check.message))
        rows += [("", "", check.hint)] if check.hint else []
    screen.table((), rows)
    problems = sum(check.state == "problem" for check in diagnosis.checks)
    screen.line(f"\nFound {count(problems, 'problem')}." if problems else "\nFound no problems.")


def on_backup(screen: Screen, made: BackedUp) -> None:
    screen.line(f"Wrote {made.file}: {sum(made.stores.values()):,} rows, {made.bytes:,} bytes.")
    if made.private_key:
        screen.line("It holds the signing key. Whoever can read it can forge this project's records.")
    else:
        screen.line("It holds the public keys, and not the signing key.")


def on_restore(screen: Screen, restored: Restored) -> None:
    screen.line(f"Restored {sum(restored.stores.values()):,} rows. Unfinished runs now held: {restored.held}.")
    if restored.reapplied:
        screen.line(
            f"Later erasures, revocations and other acts applied again from the ledger: {restored.reapplied:,}."
        )
    for warning in restored.warnings:
        screen.line(f"Warning: {warning}")
    screen.line(f"Next: {screen.command('runs list --state held' if restored.held else 'verify')}")


def on_migrate(screen: Screen, done: Migrated) -> None:
    if done.backup:
        screen.line(f"Backed up to {done.backup}. No erasure reaches it, so delete it once all is well.")
    if done.before == done.version:
        screen.line(f"{done.store} is already at version {done.version}.")
    else:
        screen.line(f"{done.store} is now at version {done.version}.")
    if done.copied_to:
        screen.line(f"Copied {done.rows:,} rows to {done.copied_to}. Runs now held in the old store: {done.held}.")
        screen.line(f"Next: put that URL in COUNTERFOIL_DATABASE_URL or [store], then: {screen.command('verify')}")
        screen.line("No erasure will reach the old file, so delete it once all is well.")


def on_mcp(screen: Screen, entry: McpEntry) -> None:
    if entry.mcpServers:
        screen.line(json.dumps(entry.model_dump(), indent=2))


def on_demo(screen: Screen, report: DemoReport) -> None:
    said = {True: "yes", False: "NO"}
    screen.fields(
        {
            "Model": f"{report.model}, asked {report.model_requests} times",
            "Processes killed": report.kills,
            "Refunds that the service counted": report.refunds,
            "Approved by": report.approved_by,
            "Settled by a status query": said[report.reconciled],
            "The model got the original AGENTS.md": said[report.pinned],
            "The export verifies": said[report.verified],
        }
    )
    screen.line("\nNext: counterfoil init my-agent" if report.ok else "\nThat is not what should have happened.")


def on_drill(screen: Screen, report: DrillReport) -> None:
    states = ", ".join(f"{number} {state}" for state, number in report.states.items())
    screen.line(f"Killed the agent {report.kills} times. After recovery: {states}.\n")
    rows = [(each.name, each.effect, each.calls, each.ran_twice, each.reconciled, each.held) for each in report.tools]
    screen.table(("TOOL", "EFFECT", "CALLS", "RAN TWICE", "RECONCILED", "HELD"), rows)
    screen.line()
    for each in report.tools:
        if each.ran_twice and each.effect == "write":
            screen.line(f"{each.name} was REPEATED: its status query said that a call had not happened, when it had.")
        elif each.ran_twice:
            screen.line(
                f"{each.name} ran twice, as its effect, {each.effect}, allows. Make sure that this is harmless."
            )
        if each.held:
            screen.line(f"{each.name} needed a person. A working reconcile= would settle it unattended.")
    if not report.verified:
        screen.line("The scratch store did NOT verify.")
    elif report.ok:
        screen.line("No write was repeated." if report.tools else "No tool was called. Try a prompt that needs one.")

"""Terminal output of the `procedures` commands."""

import json

from counterfoil.kernel.contract import Page
from counterfoil.procedures.contract import Procedure
from counterfoil.runs.contract.runs import RunView
from counterfoil.runs.state.states import State
from counterfoil.surfaces.cli.display.runs import outcome
from counterfoil.surfaces.cli.terminal import Terminal

_NEXT = {"candidate": "evaluate {} --input JSON", "validated": "promote {}", "active": "run {} --input JSON"}


def on_list(terminal: Terminal, page: Page[Procedure]) -> None:
    rows = [
        (each.name, each.version, each.state, each.created_at, [step.action for step in each.definition.steps])
        for each in page.items
    ]
    empty = f"No procedures. Add one: {terminal.command('procedures add FILE')}"
    terminal.page(page, ("NAME", "VERSION", "STATE", "ADDED", "STEPS"), rows, empty=empty)


def on_show(terminal: Terminal, procedure: Procedure) -> None:
    """Only the definition goes to standard output, so that it can be saved, edited and added."""
    written = procedure.definition.model_dump(mode="json", exclude_defaults=True)
    terminal.line(json.dumps(written, indent=2, ensure_ascii=False))
    for each in procedure.evaluations:
        terminal.aside(f"Evaluated in {each.run}: {each.state}.")
    for line in _status_lines(terminal, procedure):
        terminal.aside(line)


def on_add(terminal: Terminal, procedure: Procedure) -> None:
    if procedure.from_run:
        show = terminal.command(f"procedures show {procedure.name}")
        terminal.line(f"Drafted from {procedure.from_run}, guessing where each argument came from. Read it: {show}")
    on_promote(terminal, procedure)


def on_promote(terminal: Terminal, procedure: Procedure) -> None:
    for line in _status_lines(terminal, procedure):
        terminal.line(line)


def on_evaluate(terminal: Terminal, run: RunView) -> None:
    outcome(terminal, run)
    if run.state is State.SUCCEEDED:
        terminal.aside("The evaluation passed.")


on_retire = on_promote
on_run = outcome


def _status_lines(terminal: Terminal, procedure: Procedure) -> list[str]:
    state = "a candidate" if procedure.state == "candidate" else procedure.state
    lines = [f"Version {procedure.version} of {procedure.name} is {state}."]
    if procedure.state in _NEXT:
        which = procedure.name + ("" if procedure.state == "active" else f" --version {procedure.version}")
        lines.append(f"Next: {terminal.command('procedures ' + _NEXT[procedure.state].format(which))}")
    return lines

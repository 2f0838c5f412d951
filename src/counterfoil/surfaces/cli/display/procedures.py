import json

from counterfoil.kernel.contract import Page
from counterfoil.procedures.contract import Procedure
from counterfoil.runs.contract.runs import RunView
from counterfoil.runs.state.states import State
from counterfoil.surfaces.cli.display.runs import outcome
from counterfoil.surfaces.cli.terminal import Screen

_NEXT = {"candidate": "evaluate {} --input JSON", "validated": "promote {}", "active": "run {} --input JSON"}


def on_list(screen: Screen, page: Page[Procedure]) -> None:
    rows = [
        (each.name, each.version, each.state, each.created_at, [step.action for step in each.definition.steps])
        for each in page.items
    ]
    empty = f"No procedures. Add one: {screen.command('procedures add FILE')}"
    screen.page(page, ("NAME", "VERSION", "STATE", "ADDED", "STEPS"), rows, empty=empty)


def on_show(screen: Screen, procedure: Procedure) -> None:
    """Only the definition goes to standard output, so that it can be saved, edited and added."""
    written = procedure.definition.model_dump(mode="json", exclude_defaults=True)
    screen.line(json.dumps(written, indent=2, ensure_ascii=False))
    for each in procedure.evaluations:
        screen.aside(f"Evaluated in {each.run}: {each.state}.")
    for line in _standing(screen, procedure):
        screen.aside(line)


def on_add(screen: Screen, procedure: Procedure) -> None:
    if procedure.from_run:
        show = screen.command(f"procedures show {procedure.name}")
        screen.line(f"Drafted from {procedure.from_run}, guessing where each argument came from. Read it: {show}")
    on_promote(screen, procedure)


def on_promote(screen: Screen, procedure: Procedure) -> None:
    for line in _standing(screen, procedure):
        screen.line(line)


def on_evaluate(screen: Screen, run: RunView) -> None:
    outcome(screen, run)
    if run.state is State.SUCCEEDED:
        screen.aside("The evaluation passed.")


on_retire = on_promote
on_run = outcome


def _standing(screen: Screen, procedure: Procedure) -> list[str]:
    state = "a candidate" if procedure.state == "candidate" else procedure.state
    lines = [f"Version {procedure.version} of {procedure.name} is {state}."]
    if procedure.state in _NEXT:
        which = procedure.name + ("" if procedure.state == "active" else f" --version {procedure.version}")
        lines.append(f"Next: {screen.command('procedures ' + _NEXT[procedure.state].format(which))}")
    return lines

"""Terminal output of the `holds` commands."""

from counterfoil.erasure.contract import HoldView
from counterfoil.kernel.contract import Page
from counterfoil.surfaces.cli.terminal import Terminal


def on_add(terminal: Terminal, hold: HoldView) -> None:
    terminal.line(f"{hold.run} is under legal hold. None of its content can be erased.")


def on_release(terminal: Terminal, hold: HoldView) -> None:
    terminal.line(f"{hold.run} is no longer under legal hold. Erasures that were waiting for that have gone ahead.")


def on_list(terminal: Terminal, page: Page[HoldView]) -> None:
    rows = [(each.run, each.placed_by, each.placed_at, each.reason) for each in page.items]
    terminal.page(page, ("RUN", "BY", "SINCE", "REASON"), rows, empty="No run is under legal hold.")

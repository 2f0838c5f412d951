"""Terminal output of the `tools` commands."""

from counterfoil.kernel.contract import Page
from counterfoil.surfaces.cli.display.runs import outcome
from counterfoil.surfaces.cli.formatting import brief
from counterfoil.surfaces.cli.terminal import Terminal
from counterfoil.tools.contract import ToolView

on_call = outcome


def on_list(terminal: Terminal, page: Page[ToolView]) -> None:
    rows = [
        (
            *(each.name, "outbound read" if each.outbound else each.effect, each.approvers),
            *(each.results, each.after_untrusted, brief(each.description.partition("\n")[0], 60)),
        )
        for each in page.items
    ]
    empty = "No tools. Write some in tools.py, with @counterfoil.tool."
    terminal.page(
        page, ("NAME", "EFFECT", "APPROVED BY", "RESULTS", "AFTER UNTRUSTED", "DESCRIPTION"), rows, empty=empty
    )

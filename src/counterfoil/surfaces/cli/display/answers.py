"""Terminal output of `ask` and its engines."""

from counterfoil.answers.contract import Answer
from counterfoil.surfaces.cli.display.knowledge import note_vectors
from counterfoil.surfaces.cli.display.runs import outcome
from counterfoil.surfaces.cli.terminal import Terminal


def on_ask(terminal: Terminal, answer: Answer) -> None:
    terminal.prose(answer.answer)
    if answer.citations:
        terminal.line()
        rows = [
            (f"[{number}]", f"{each.source}, {each.locator}", f'"{" ".join(each.quote.split())}"' if each.quote else "")
            for number, each in enumerate(answer.citations, 1)
        ]
        terminal.table((), rows)
    if answer.run:
        terminal.aside(f"The quotes were found in their sources. The rest is the model's own, in {answer.run}.")
    note_vectors(terminal, answer.vectors_pending, answer.warning)


on_standard = on_rlm = outcome

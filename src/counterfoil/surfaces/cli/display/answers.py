from counterfoil.answers.contract import Answer
from counterfoil.surfaces.cli.display.knowledge import note_vectors
from counterfoil.surfaces.cli.display.runs import outcome
from counterfoil.surfaces.cli.terminal import Screen


def on_ask(screen: Screen, answer: Answer) -> None:
    screen.prose(answer.answer)
    if answer.citations:
        screen.line()
        rows = [
            (f"[{number}]", f"{each.source}, {each.locator}", f'"{" ".join(each.quote.split())}"' if each.quote else "")
            for number, each in enumerate(answer.citations, 1)
        ]
        screen.table((), rows)
    if answer.run:
        screen.aside(f"The quotes were found in their sources. The rest is the model's own, in {answer.run}.")
    note_vectors(screen, answer.vectors_pending, answer.warning)


on_standard = on_rlm = outcome

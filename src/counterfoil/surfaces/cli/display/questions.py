"""Terminal output of the `questions` commands."""

from counterfoil.kernel.contract import Page
from counterfoil.runs.contract.questions import QuestionView
from counterfoil.surfaces.cli.display.approvals import print_run_status
from counterfoil.surfaces.cli.formatting import until
from counterfoil.surfaces.cli.terminal import Terminal


def on_list(terminal: Terminal, page: Page[QuestionView]) -> None:
    rows = [(each.id, each.state, each.owner, in_words(each)) for each in page.items]
    terminal.page(page, ("ID", "STATE", "FOR", "QUESTION"), rows, empty="No questions to show.")


def on_answer(terminal: Terminal, question: QuestionView) -> None:
    terminal.line(f"Answered {question.id}.")
    print_run_status(terminal, question.run, question.run_state, question.owner)


def print_questions(terminal: Terminal, questions: list[QuestionView]) -> None:
    for each in questions:
        asked = in_words(each).replace("\n", "\n  ")
        terminal.line(f"  {asked}    expires: {until(each.expires_at)}")
        terminal.suggest(f"questions answer {each.id} TEXT", user=each.owner)


def in_words(question: QuestionView) -> str:
    return f"{question.text} [{' / '.join(question.choices)}]" if question.choices else question.text

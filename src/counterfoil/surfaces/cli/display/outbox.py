"""Terminal output of the `outbox` commands."""

from counterfoil.journal.contract import MessageView
from counterfoil.kernel.contract import Page
from counterfoil.surfaces.cli.terminal import Terminal


def on_list(terminal: Terminal, page: Page[MessageView]) -> None:
    rows = [(each.id, each.topic, each.subject, each.state, each.attempts, each.error) for each in page.items]
    terminal.page(page, ("ID", "TOPIC", "ABOUT", "STATE", "ATTEMPTS", "LAST ERROR"), rows, empty="The outbox is empty.")
    if dead := next((each for each in page.items if each.state == "dead"), None):
        terminal.aside(f"Once its cause is gone: {terminal.command(f'outbox retry {dead.id}')}")


def on_retry(terminal: Terminal, message: MessageView) -> None:
    if message.state == "done":
        terminal.line(f"{message.id} went through.")
    else:
        terminal.line(f"{message.id} did not go through ({message.error or 'no consumer'}). It will be tried again.")

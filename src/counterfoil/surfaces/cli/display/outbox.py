from counterfoil.journal.contract import MessageView
from counterfoil.kernel.contract import Page
from counterfoil.surfaces.cli.terminal import Screen


def on_list(screen: Screen, page: Page[MessageView]) -> None:
    rows = [(each.id, each.topic, each.subject, each.state, each.attempts, each.error) for each in page.items]
    screen.page(page, ("ID", "TOPIC", "ABOUT", "STATE", "ATTEMPTS", "LAST ERROR"), rows, empty="The outbox is empty.")
    if dead := next((each for each in page.items if each.state == "dead"), None):
        screen.aside(f"Once its cause is gone: {screen.command(f'outbox retry {dead.id}')}")


def on_retry(screen: Screen, message: MessageView) -> None:
    if message.state == "done":
        screen.line(f"{message.id} went through.")
    else:
        screen.line(f"{message.id} did not go through ({message.error or 'no consumer'}). It will be tried again.")

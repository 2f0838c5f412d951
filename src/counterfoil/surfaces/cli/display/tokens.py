"""Terminal output of the `tokens` commands."""

from counterfoil.identity.contract import NewToken, TokenView
from counterfoil.kernel.contract import Page
from counterfoil.surfaces.cli.terminal import Terminal


def on_create(terminal: Terminal, token: NewToken) -> None:
    terminal.line(token.token)
    terminal.aside(f"That is {token.id}, for {token.user}, until {token.expires_at:%Y-%m-%d %H:%M} UTC. Copy it now.")


def on_list(terminal: Terminal, page: Page[TokenView]) -> None:
    rows = [
        (
            each.id,
            each.user + " (session)" * each.session,
            each.state,
            each.expires_at,
            each.issued_by or each.user,
            each.scopes or "all",
        )
        for each in page.items
    ]
    empty = f"No tokens. Make one: {terminal.command('tokens create USER')}"
    terminal.page(page, ("ID", "USER", "STATE", "EXPIRES", "ISSUED BY", "SCOPES"), rows, empty=empty)


def on_revoke(terminal: Terminal, token: TokenView) -> None:
    terminal.line(f"Revoked {token.id}, a token of {token.user}.")

"""Terminal output of the `sessions` commands."""

from counterfoil.identity.contract import TokenView
from counterfoil.surfaces.cli.display import tokens
from counterfoil.surfaces.cli.terminal import Terminal

on_open = tokens.on_create


def on_close(terminal: Terminal, session: TokenView) -> None:
    terminal.line(f"Ended {session.id}, a session of {session.user}.")

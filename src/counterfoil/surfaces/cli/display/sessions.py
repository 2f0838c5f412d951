from counterfoil.identity.contract import TokenView
from counterfoil.surfaces.cli.display import tokens
from counterfoil.surfaces.cli.terminal import Screen

on_open = tokens.on_create


def on_close(screen: Screen, session: TokenView) -> None:
    screen.line(f"Ended {session.id}, a session of {session.user}.")

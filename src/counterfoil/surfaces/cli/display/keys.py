from counterfoil.journal.contract import Checkpoint, PublicKeys
from counterfoil.surfaces.cli.terminal import Screen


def on_public(screen: Screen, keys: PublicKeys) -> None:
    screen.raw(keys.pem.encode())


def on_rotate(screen: Screen, keys: PublicKeys) -> None:
    screen.line(f"Now signing with {keys.ids[0]}. What earlier keys sealed still verifies.")
    screen.line(f"Next, give your auditors the new list: {screen.command('keys public')}")


def on_trust(screen: Screen, keys: PublicKeys) -> None:
    screen.line("These keys are now trusted:\n  " + "\n  ".join(keys.ids))


def on_checkpoint(screen: Screen, checkpoint: Checkpoint) -> None:
    screen.json(checkpoint)

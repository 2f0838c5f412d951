"""Periodic background tasks that every worker runs."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from counterfoil.observability import logs

MAX_PAUSE_SECONDS = 60.0


@dataclass(frozen=True)
class Chore:
    name: str
    seconds: float
    """The pause between rounds. The first round is at the worker's start."""
    work: Callable[[], object]
    """One short round, which must be safe beside the same round on another worker, and safe to kill. If it returns
    something true there may be more to do, and it is called again at once."""


def repeat(chore: Chore, stop: threading.Event) -> None:
    """Do a chore until `stop` is set. One that fails is logged and tried again, less and less often."""
    pause = 0.0
    while not stop.wait(pause):
        try:
            pause = 0 if chore.work() else chore.seconds
        except Exception as error:
            logs.failure("chore.failed", error, chore=chore.name)
            pause = max(chore.seconds, min(2 * pause, MAX_PAUSE_SECONDS))

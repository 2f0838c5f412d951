"""Named boundaries at which a test or a drill can stop the process. With no listener they do nothing."""

import itertools
import os
import signal
from collections.abc import Callable

listeners: list[Callable[[str], None]] = []


def point(name: str) -> None:
    for listener in listeners:
        listener(name)


def kill_at(count: int, name: str | None = None, *, last_words: Callable[[str], None] | None = None) -> None:
    """`kill -9` this process when it reaches its `count`th boundary from now, of any name or of the one given.

    The names are `before_commit`, `after_commit`, `after_model` and `after_tool`.
    """
    reached = itertools.count(1)

    def listener(point: str) -> None:
        if name in (None, point) and next(reached) == count:
            if last_words:
                last_words(point)
            os.kill(os.getpid(), signal.SIGKILL)

    listeners.append(listener)

"""Progress events of a long operation, and their observers. None of this is journalled."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeAlias


@dataclass(frozen=True)
class Text:
    """The next piece of a model's streamed text."""

    text: str


@dataclass(frozen=True)
class Notice:
    """One line about something that has just happened."""

    line: str


@dataclass(frozen=True)
class Asked(Notice):
    """A call has asked its run's owner a question, and goes on running while it waits for the answer."""

    id: str
    text: str
    choices: tuple[str, ...]
    ttl: timedelta


@dataclass(frozen=True)
class Progress:
    task: str
    done: int
    total: int | None = None


Event: TypeAlias = Text | Notice | Progress
Observer: TypeAlias = Callable[[Event], None]
"""May be called from any thread."""


def unobserved(event: Event) -> None:
    """The observer of a call that nobody is watching."""


def guarded(observe: Observer) -> Observer:
    """An observer that cannot fail the work that it watches. Its first failure is logged, and it is still told more."""
    if observe is unobserved:
        return observe
    failed = False

    def tell(event: Event) -> None:
        nonlocal failed
        try:
            observe(event)
        except (KeyboardInterrupt, SystemExit):  # A signal arrives in whatever code is running.
            raise
        except BaseException as error:
            if not failed:
                logging.getLogger("counterfoil").warning(
                    "An observer raised %s. The work goes on.", type(error).__name__
                )
            failed = True

    return tell


def notices_only(observe: Observer) -> Observer:
    """For a run whose model's words are not, or not yet, the answer."""
    if observe is unobserved:
        return observe
    return lambda event: None if isinstance(event, Text) else observe(event)

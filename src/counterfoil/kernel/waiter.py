"""How a call waits for a run. A server's calls leave the driving to workers, and stop once nobody is listening."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Waiter:
    """How a call waits for a run. This base class is that of a local call, which drives the run itself."""

    drives = True
    """Whether the call may drive a run on its own thread."""
    has_worker = False
    """Whether this process drives the runs that are queued here, even those that nobody waits for."""

    def pause(self, run: str, seconds: float) -> bool:
        time.sleep(seconds)
        return True


_LOCAL = Waiter()
_current = ContextVar("waiter", default=_LOCAL)


@contextmanager
def as_waiter(waiter: Waiter) -> Iterator[None]:
    before = _current.set(waiter)
    try:
        yield
    finally:
        _current.reset(before)


def may_drive() -> bool:
    return _current.get().drives


def driven_here(*, waited_for: bool) -> bool:
    """Whether it falls to this process to drive the run that is being accepted."""
    waiter = _current.get()
    return waiter.has_worker or (waiter.drives and waited_for)


def pause(run: str, seconds: float) -> bool:
    """Sleep between two looks at a run. `False` means: stop waiting, and answer with the run as it stands."""
    return _current.get().pause(run, seconds)

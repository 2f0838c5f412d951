"""The deadline of one attempt at a model call."""

import threading
import time
from datetime import timedelta

from counterfoil.kernel.clock import format_duration
from counterfoil.models.contract import Failure


class Deadline:
    """A monotonic deadline that also expires when `stop` is set."""

    def __init__(self, timeout: timedelta, stop: threading.Event | None) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout.total_seconds()
        self._stop = stop or threading.Event()

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def expired(self) -> bool:
        return self._stop.is_set() or not self.seconds_left()

    def shorten(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def wait(self, seconds: float) -> bool:
        """Sleep, and return whether there is time left."""
        self._stop.wait(min(seconds, self.seconds_left()))
        return not self.expired()

    def failure(self, *, sent: bool) -> Failure:
        """The failure of an attempt whose deadline has expired."""
        allowed = format_duration(max(self._timeout, timedelta(milliseconds=1)))
        if self._stop.is_set():
            return Failure("lost" if sent else "transient", "model_call_stopped", "The model call was stopped.")
        return Failure(
            "lost" if sent else "transient",
            "provider_timeout",
            f"The model did not finish its reply within {allowed}.",
            "If it needs longer, raise timeout in the model's table in counterfoil.toml.",
        )

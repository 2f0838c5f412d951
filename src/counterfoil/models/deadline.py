"""The deadline of one attempt at a model call."""

import asyncio
import time
from datetime import timedelta

from counterfoil.kernel.clock import format_duration
from counterfoil.models.contract import Failure


class Deadline:
    def __init__(self, timeout: timedelta) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout.total_seconds()

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    async def wait(self, seconds: float) -> bool:
        """Sleep, and return whether there is time left."""
        left = self.seconds_left()
        await asyncio.sleep(min(seconds, left))
        return seconds < left

    def failure(self, *, sent: bool) -> Failure:
        """The failure of an attempt whose deadline has expired."""
        allowed = format_duration(max(self._timeout, timedelta(milliseconds=1)))
        return Failure(
            "lost" if sent else "transient",
            "provider_timeout",
            f"The model did not finish its reply within {allowed}.",
            "If it needs longer, raise timeout in the model's table in counterfoil.toml.",
        )

"""Per-process rate and concurrency limits. Used from the event loop only, so nothing here locks."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from counterfoil.kernel.errors import Throttled

_MINUTE = 60.0


class RateLimit:
    """At most so many in any minute, for each name."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = per_minute
        self._clock = clock
        self._times: dict[str, deque[float]] = {}
        self._swept = clock()

    def spend(self, name: str) -> None:
        now = self._clock()
        if now - self._swept > _MINUTE:
            self._times = {name: times for name, times in self._times.items() if now - times[-1] < _MINUTE}
            self._swept = now
        times = self._times.setdefault(name, deque())
        while times and now - times[0] >= _MINUTE:
            times.popleft()
        if len(times) >= self._limit:
            seconds = math.ceil(times[0] + _MINUTE - now)
            message = f"The limit of {self._limit} requests of this kind a minute has been reached."
            refusal = Throttled("rate_limited", message, f"Try again in {seconds} s.")
            refusal.retry_after = seconds
            raise refusal
        times.append(now)


class ConcurrencyLimit:
    """At most so many at once, of which no one user can hold more than a quarter."""

    def __init__(self, total: int, what: str) -> None:
        self.held = 0
        self._total = total
        self._what = what
        self._held: Counter[str] = Counter()

    @contextmanager
    def taken(self, user: str) -> Iterator[None]:
        if self.held >= self._total or self._held[user] >= self._total // 4:
            hint = "Try again when one has ended, or start runs with `detach` and ask for them later."
            raise Throttled("too_many_at_once", f"Too many {self._what} are open.", hint)
        self._held[user] += 1
        self.held += 1
        try:
            yield
        finally:
            self._held -= Counter([user])
            self.held -= 1

"""Work that happens between commits: a model call, a tool call, a check. Each has a thread to itself."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import TypeAlias

from counterfoil.kernel.errors import Error
from counterfoil.runs.engine.process_lock import ProcessLock
from counterfoil.runs.state.entries import Value
from counterfoil.runs.state.states import State
from counterfoil.runs.state.waits import Wait
from counterfoil.runs.storage.writer import RunWriter

Outcome: TypeAlias = Callable[[RunWriter], None]
"""Records what a step found. It must do nothing if that is already on the record, since a commit may be retried."""


@dataclass(frozen=True)
class Step:
    key: str
    """The call that it is for, or `MODEL`."""
    work: Callable[[threading.Event], Sequence[Outcome]]
    """Given an event that is set when its result is no longer wanted."""
    timeout: timedelta | None = None
    on_timeout: Outcome | None = None
    unwanted: threading.Event | None = None
    """For a step with an effect. A cancel sets this and waits, so that the record says what became of the step."""


MODEL = "model"

_shared = ContextVar("shares_context", default=False)


@contextmanager
def sharing_context(shared: bool) -> Iterator[None]:
    """Whether the steps of a run that is driven in this block see its context variables. By default they see none.

    Only the call that asked for a run may share them. An approver's or a worker's may name another customer.
    """
    before = _shared.set(shared)
    try:
        yield
    finally:
        _shared.reset(before)


@dataclass(frozen=True)
class Stop:
    """There is nothing to do for now, or ever."""

    state: State
    problem: Error | None = None
    wait: Wait | None = None
    output: Value | None = None


@dataclass
class _RunningStep:
    step: Step
    deadline: float
    stop: threading.Event = field(default_factory=threading.Event)


class StepPool:
    """The steps under way. Python cannot kill a thread, so one that times out is told to stop, and left behind."""

    def __init__(self, holder: ProcessLock) -> None:
        self._holder = holder
        self._running: dict[str, _RunningStep] = {}
        self._finished: queue.SimpleQueue[tuple[_RunningStep, Sequence[Outcome] | BaseException]] = queue.SimpleQueue()
        self._queued: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads = 0
        self._idle = 0
        """Of the threads, how many have been heard to finish their step. To start one costs a tenth of a turn."""
        self.outcomes: list[Outcome] = []
        """Of steps that have ended, until the driver has committed them."""

    def __contains__(self, key: str) -> bool:
        return key in self._running

    def __bool__(self) -> bool:
        return bool(self._running)

    def start(self, steps: Iterable[Step], *, since: float) -> None:
        """Time-outs count from `since`, before the intent's commit, so a process frozen meanwhile sends nothing."""
        for step in steps:
            running = _RunningStep(step, since + step.timeout.total_seconds() if step.timeout else float("inf"))
            self._running[step.key] = running
            self._holder.retain()
            context = copy_context() if _shared.get() else Context()
            self._queued.put(partial(context.run, self._run, running))
            if self._idle:
                self._idle -= 1
            else:
                self._threads += 1
                threading.Thread(target=self._serve, name="counterfoil-step", daemon=True).start()

    def wait(self, seconds: float) -> bool:
        """Collect the outcomes of steps that end or time out within `seconds`. Returns whether any did."""
        before = len(self._running)
        soonest = min((each.deadline for each in self._running.values()), default=0)
        with suppress(queue.Empty):
            finished = self._finished.get(timeout=max(0, min(seconds, soonest - time.monotonic())))
            while True:
                self._idle += 1
                self._collect(*finished)
                finished = self._finished.get_nowait()
        for running in [each for each in self._running.values() if each.deadline <= time.monotonic()]:
            running.stop.set()
            self._collect(running, [running.step.on_timeout] if running.step.on_timeout else [])
        return len(self._running) < before

    def stop(self) -> None:
        """Give up on the steps that change nothing, and ask the others to finish."""
        for key, running in list(self._running.items()):
            if running.step.unwanted:
                running.step.unwanted.set()
            else:
                self._running.pop(key).stop.set()

    def abandon(self) -> None:
        for running in self._running.values():
            running.stop.set()
        self._running.clear()

    def close(self) -> None:
        """Each thread ends as soon as it has no step."""
        self.abandon()
        for _ in range(self._threads):
            self._queued.put(None)

    def _serve(self) -> None:
        for run in iter(self._queued.get, None):
            run()

    def _run(self, running: _RunningStep) -> None:
        try:
            if time.monotonic() < running.deadline:
                self._finished.put((running, running.step.work(running.stop)))
        except BaseException as error:
            self._finished.put((running, error))
        finally:
            self._holder.release()

    def _collect(self, running: _RunningStep, result: Sequence[Outcome] | BaseException) -> None:
        if self._running.get(running.step.key) is running:
            del self._running[running.step.key]
            if isinstance(result, BaseException):
                raise result
            self.outcomes += result

"""The handler of `counterfoil worker`."""

import signal
from collections.abc import Sequence
from contextlib import ExitStack
from queue import SimpleQueue

from counterfoil.observability import logs
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.workers.chores import Chore
from counterfoil.workers.contract import Work, Worked
from counterfoil.workers.worker import Worker, working


def work(runtime: Runtime, chores: Sequence[Chore], request: Work) -> Worked:
    """Work until SIGTERM or Ctrl-C. A second signal cuts the grace period short."""
    signals: SimpleQueue[None] = SimpleQueue()  # Unlike an Event, it is safe in a signal handler.
    stopping: Worker | None = None

    def on_signal(*_: object) -> None:
        signals.put(None)
        if stopping:
            stopping.hurry()

    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGINT):
            stack.callback(signal.signal, number, signal.signal(number, on_signal))
        stack.enter_context(logs.as_json())
        with working(runtime, chores, concurrency=request.concurrency) as worker:
            signals.get()
            stopping = worker
    return Worked(id=worker.id, taken=worker.executor.taken)

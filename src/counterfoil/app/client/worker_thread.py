"""A worker inside an application. It starts and stops on a thread of its own, clear of the application's loop."""

import threading
from concurrent.futures import Future
from functools import partial

from counterfoil.app.services import Services
from counterfoil.kernel.threads import ThreadPool

_THREADS = ThreadPool("working")


class WorkerThread:
    def __init__(self, services: Services, concurrency: int | None) -> None:
        self._work = partial(self._run, services, concurrency)
        self._started: Future[object] = Future()
        self._stopping = threading.Event()
        self._ended: Future[None] | None = None

    def started(self) -> object:
        """Start it, and block until it takes runs."""
        self._ended = _THREADS.submit(self._work)
        return self._started.result()

    def stop(self) -> None:
        """Block until it has handed its runs back."""
        self._stopping.set()
        if self._ended:
            self._ended.result()

    def _run(self, services: Services, concurrency: int | None) -> None:
        try:
            from counterfoil.workers.worker import working

            with working(services.runtime, services.chores, concurrency=concurrency) as worker:
                self._started.set_result(worker)
                self._stopping.wait()
        except BaseException as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

"""Many real kills, quickly: each victim is forked from one server that has already done its imports."""

import itertools
import multiprocessing
import os
import signal
import threading

import counterfoil
from counterfoil.kernel import crash_points
from counterfoil.testing import ManualClock, kill_at

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "tests.support.warm", "pytest"])


def killed_at(boundary, root, operation, request, *, now=None, user="operator", delay=None):
    """Call an operation in a process that dies at that boundary, or `delay` seconds after. False if it ended first."""
    arguments = (boundary, root, os.environ.get("COUNTERFOIL_DATABASE_URL"), operation, request, now, user, delay)
    victim = _CONTEXT.Process(target=_victim, args=arguments)
    victim.start()
    victim.join(120)
    victim.kill()
    assert victim.exitcode in (0, -9)
    return victim.exitcode == -9


def _victim(boundary, root, database_url, operation, request, now, user, delay):
    os.environ.pop("COUNTERFOIL_DATABASE_URL", None)  # The server has that of the test that started it.
    with counterfoil.open(root, database_url=database_url, clock=now and ManualClock(now)) as project:
        if delay is None:
            kill_at(boundary)
        else:
            reached, timer = itertools.count(1), threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))
            timer.daemon = True
            crash_points.listeners.append(lambda _: next(reached) == boundary and timer.start())
        project.as_user(user).call(operation, **request)

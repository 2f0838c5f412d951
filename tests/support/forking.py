"""Many real kills, quickly: each victim is forked from one server that has already done its imports."""

import itertools
import multiprocessing
import os
import signal
import threading
from functools import partial

import counterfoil
from counterfoil.kernel import crash_points
from counterfoil.testing import ManualClock, kill_at

PRELOADED = [__name__, "tests.support.warm", "pytest"]
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(PRELOADED)


def killed_at(boundary, root, operation, request, *, now=None, user="operator", delay=None):
    """Call an operation in a process that dies at that boundary, or `delay` seconds after. False if it ended first."""
    return killed_doing(partial(_call, user, operation, request), boundary, root, now=now, delay=delay)


def killed_doing(work, boundary, root, *, now=None, delay=None):
    """The same for `work(project)`."""
    arguments = (work, boundary, root, os.environ.get("COUNTERFOIL_DATABASE_URL"), now, delay)
    victim = CONTEXT.Process(target=_victim, args=arguments)
    victim.start()
    victim.join(120)
    victim.kill()
    assert victim.exitcode in (0, -9)
    return victim.exitcode == -9


def _call(user, operation, request, project):
    project.as_user(user).call(operation, **request)


def _victim(work, boundary, root, database_url, now, delay):
    os.environ.pop("COUNTERFOIL_DATABASE_URL", None)  # The server has that of the test that started it.
    with counterfoil.open(root, database_url=database_url, clock=now and ManualClock(now)) as project:
        if delay is None:
            kill_at(boundary)
        else:
            reached, timer = itertools.count(1), threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))
            timer.daemon = True
            crash_points.listeners.append(lambda _: next(reached) == boundary and timer.start())
        work(project)

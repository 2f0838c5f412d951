"""Reads a file in a child process, under limits on time and memory. A child is kept for the next file."""

import atexit
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import IO, Any, cast

from counterfoil.kernel.errors import Error, Invalid, Unavailable
from counterfoil.knowledge.contract import MAX_FILE_BYTES
from counterfoil.knowledge.formats import readers
from counterfoil.knowledge.formats.child import OUT_OF_MEMORY
from counterfoil.knowledge.formats.limits import Limits, limits_for
from counterfoil.knowledge.formats.readers import Reading
from counterfoil.knowledge.formats.registry import is_plain
from counterfoil.knowledge.passages import Content, Passage

_SMALL_BYTES = 4096
"""Plain text and Markdown of this size cannot be costly, and take less time to read than to send to a child."""
_MOST_IDLE = 2
_LONG_SECONDS = 3
"""A child that worked for this long may hold much memory, and a new one costs little beside that."""
# Not multiprocessing, which would fork our threads or import the application's `__main__` again.
_START = "import sys; sys.path[:] = sys.argv[1:]; from counterfoil.knowledge.formats.child import serve; serve()"
_INHERITED = ("PYTHON", "LD_", "DYLD_", "LANG", "LC_", "PATH", "HOME", "TMPDIR", "ORT_")  # No keys or passwords.
_SPLIT = "Split it, or open it and save it again."

_idle: list["_Child"] = []


class _Child:
    def __init__(self) -> None:
        environment = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
        environment |= {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(os.path.abspath, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment,
                cwd="/",
                start_new_session=True,  # Ctrl-C is for the parent, which then ends the child.
            )
        except OSError as error:
            raise _no_reader(error.strerror) from None
        self._requests, self._replies = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)

    def ask(self, name: str, data: bytes, limits: Limits) -> dict[str, Any]:
        with suppress(BrokenPipeError):
            self._requests.write(json.dumps([name, len(data), limits]).encode() + b"\n")
            self._requests.write(data)
            self._requests.flush()
        if not (line := self._replies.readline()).endswith(b"\n"):
            raise _ended(name, self.process.wait(), limits)
        reply: dict[str, Any] = json.loads(line)
        return reply

    def end(self) -> None:
        self.process.kill()
        with suppress(BrokenPipeError), self.process:
            pass  # Leaving it closes the pipes and reaps the child.


def read(name: str, data: bytes) -> Reading:
    check_file_size(name, len(data))
    if len(data) <= _SMALL_BYTES and is_plain(name):
        return readers.read(name, data)
    limits, child, began = limits_for(name, len(data)), _take(), time.monotonic()
    try:
        reply = child.ask(name, data, limits)
    except BaseException:
        child.end()
        raise
    if time.monotonic() - began < _LONG_SECONDS and len(_idle) < _MOST_IDLE:
        _idle.append(child)
    else:
        child.end()
    if error := reply.get("error"):
        raise (Unavailable if error["code"] == "missing_extra" else Invalid)(*error.values())
    (title, passages), warnings, wants_ocr = reply["reading"]
    return Reading(Content(title, list(map(Passage._make, passages))), warnings, wants_ocr)


def check_file_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Invalid("file_too_large", f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB.", "Split it.")


def _take() -> _Child:
    while True:
        try:
            child = _idle.pop()
        except IndexError:
            return _Child()
        if child.process.poll() is None:
            return child
        child.end()


def _ended(name: str, status: int, limits: Limits) -> Error:
    if -status in (signal.SIGPROF, signal.SIGALRM):
        message = f"{name} takes more than the {limits.seconds:.0f} seconds that a file of its kind and size is given."
        return Invalid("file_too_complex", message, _SPLIT)
    if status > 0 and status != OUT_OF_MEMORY:
        return _no_reader(f"it ended with status {status}")
    # A parser that is refused memory mostly aborts, as it may on a damaged file.
    message = f"{name} needs more memory than the {limits.memory >> 20:,} MiB that it is given, or is damaged."
    return Invalid("file_too_complex", message, _SPLIT)


def _no_reader(cause: str | None) -> Unavailable:
    hint = f"Check that {sys.executable} can be started and can import counterfoil, and that memory is free."
    return Unavailable("reader_unavailable", f"The process that reads files could not run: {cause}.", hint)


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle.pop().end()


os.register_at_fork(after_in_child=_idle.clear)  # Two processes must not share one child's pipes.

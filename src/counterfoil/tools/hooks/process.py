"""Runs one hook's command, within its time limit and with bounded output."""

import os
import re
import selectors
import shlex
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from counterfoil.journal.keys import SIGNING_KEY_VARIABLE
from counterfoil.kernel.env_variables import HIDDEN, Secrets
from counterfoil.tools.hooks.config import Hook
from counterfoil.tools.secret_masking import masked

MAX_OUTPUT_BYTES = 1024 * 1024

_POLL_SECONDS = 0.02
_SHELL_NAME = "counterfoil-hook"  # The shell begins its own complaints with this, and they quote the command.
_SHELL_LINE = re.compile(rf"^({_SHELL_NAME}:|\++ ).*\n?", re.MULTILINE)
_UNREADABLE = re.compile(rf"^{_SHELL_NAME}: .*(syntax error|unexpected EOF)|: can't open file '", re.I | re.MULTILINE)
_PROJECT_VARIABLES = ("CLAUDE_PROJECT_DIR", "COUNTERFOIL_PROJECT_DIR")


class HookFailed(Exception):
    """The hook gave no answer. The message completes the sentence "The hook …"."""


@dataclass(frozen=True)
class Exit:
    status: int
    stdout: str
    stderr: str

    @property
    def never_ran(self) -> bool:
        """The shell and Python exit with 2, as a hook that objects does, when they cannot read their script."""
        return bool(_UNREADABLE.search(self.stderr))


def run_hook(hook: Hook, root: Path, given: bytes, stop: threading.Event) -> Exit:
    """Raises `HookFailed`, once it has killed the hook and whatever the hook started."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            _command_line(hook, root),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            cwd=root,
            env=_environment(root),
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise HookFailed(f"could not start ({getattr(error, 'strerror', 'its command is not valid')})") from None
    with process:
        try:
            stdout, stderr = _communicate(process, given, hook.timeout, stop)
        except BaseException:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return Exit(process.returncode, stdout.decode("utf-8-sig", "replace"), stderr.decode("utf-8-sig", "replace"))


def without_command(hook: Hook, said: str) -> str:
    """What a hook said, less anything that a shell or an interpreter quoted from its command."""
    secrets = Secrets()
    for word in _private_words(hook):
        secrets.add(word)
    return masked(secrets.hide(_SHELL_LINE.sub("", said).replace(hook.command, HIDDEN)))


def _private_words(hook: Hook) -> list[str]:
    """The paths, flags and tokens of a command. Plain words, phrases and what it echoes are meant to be read."""
    words = [hook.command, *hook.args] if hook.args is not None else []
    lexer = shlex.shlex(hook.command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    echoing = False
    with suppress(ValueError):  # A quote that is never closed.
        for word in lexer:
            echoing = word in ("echo", "printf") or (echoing and word not in (";", "&&", "||", "|", "&"))
            if not echoing:
                words.append(word)
    return [word for word in words if not word.isalpha() and len(word.split()) == 1]


def _command_line(hook: Hook, root: Path) -> list[str]:
    if hook.args is None:
        return [shutil.which("bash") or "/bin/sh", "-c", hook.command, _SHELL_NAME]
    placeholder = re.compile(r"\$\{(" + "|".join(_PROJECT_VARIABLES) + r")\}")
    return [placeholder.sub(lambda _: str(root), word) for word in (hook.command, *hook.args)]


def _environment(root: Path) -> dict[str, str]:
    """This process's, less Counterfoil's own settings and secrets under any name, and PostgreSQL's."""
    ours = {os.environ.get(name) for name in (SIGNING_KEY_VARIABLE, "COUNTERFOIL_DATABASE_URL")} - {""}
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not re.fullmatch(r"COUNTERFOIL_.*|PG[A-Z]+", name) and value not in ours
    }
    return inherited | dict.fromkeys(_PROJECT_VARIABLES, str(root))


def _communicate(
    process: subprocess.Popen[bytes], given: bytes, timeout: float, stop: threading.Event
) -> tuple[bytearray, bytearray]:
    """Unlike `Popen.communicate`, this does not wait for a background child that still holds the pipes."""
    assert process.stdin and process.stdout and process.stderr  # noqa: PT018
    deadline, unsent, stdout, stderr = time.monotonic() + timeout, memoryview(given), bytearray(), bytearray()
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.DefaultSelector() as pipes:
        pipes.register(process.stdin, selectors.EVENT_WRITE)
        pipes.register(process.stdout, selectors.EVENT_READ, stdout)
        pipes.register(process.stderr, selectors.EVENT_READ, stderr)
        while True:
            ended = process.poll() is not None
            ready = pipes.select(0 if ended else _POLL_SECONDS if pipes.get_map() else 0.001)
            if ended and not ready:
                return stdout, stderr
            for pipe, _ in ready:
                if pipe.data is None:
                    unsent = _write_some(pipe.fd, unsent)
                    if not unsent:
                        pipes.unregister(process.stdin)
                        process.stdin.close()
                elif chunk := os.read(pipe.fd, 65536):
                    pipe.data.extend(chunk)
                else:
                    pipes.unregister(pipe.fileobj)
            if len(stdout) + len(stderr) > MAX_OUTPUT_BYTES:
                raise HookFailed(f"wrote more than {MAX_OUTPUT_BYTES:,} bytes")
            if stop.is_set():
                raise HookFailed("was stopped before it answered")
            if time.monotonic() > deadline:
                raise HookFailed(f"timed out after {timeout:g}s")


def _write_some(pipe: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(pipe, unsent) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:  # A hook need not read its input.
        return unsent[:0]

"""What a run gives a tool, for tests that call one directly."""

import subprocess
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from counterfoil.kernel.caller import OnBehalf
from counterfoil.tools import event_loop
from counterfoil.tools.interface import ToolContext


class Host:
    loop = deps = owner = None

    def __init__(self, reply="A sampled reply"):
        self.reply = reply
        self.references = {}
        self.samples = []

    def record(self, references):
        self.references |= references

    def sample(self, system, messages, max_tokens):
        self.samples.append((system, list(messages), max_tokens))
        if isinstance(self.reply, BaseException):
            raise self.reply
        return self.reply


def context(host=None, /, **arguments):
    return ToolContext(
        idempotency_key="key-1",
        user="clerk",
        tenant="default",
        run_id="run_1",
        call_id="call_1",
        arguments=arguments,
        timeout=timedelta(seconds=60),
        credential=OnBehalf("usr_1", None),
        host=host or Host(),
    )


def blocking(tool):
    """An async tool, with an `invoke` that waits for it and cancels it as a run does."""
    return replace(tool, invoke=lambda ctx: event_loop.run(tool.invoke(ctx), ctx.stop))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def is_running(pid):
    """An orphan that nothing has reaped yet does not count."""
    if Path("/proc/self").exists():
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
        except OSError:
            return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")

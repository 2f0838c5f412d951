"""One agent, written on each contender.

python -m agents.NAME turns URL FOLDER TURNS [warm]
python -m agents.NAME usual URL FOLDER RUNS
python -m agents.NAME waiting URL FOLDER RUNS
python -m agents.NAME crash URL FOLDER (start | resume) [careful]
"""

import asyncio
import json
import os
import random
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import NamedTuple

REFUND = "Call refund 1 times."
USUAL = "Call read_page 2 times."

Ask = Callable[[str], Awaitable[str]]


class Refunder(NamedTuple):
    """Each returns how the run ended."""

    start: Callable[[], str]
    resume: Callable[[], str]


def page_text(number: int) -> str:
    return random.Random(number).randbytes(1000).hex()


def pay(folder: Path, key: str | None = None) -> str:
    """A payment system that ignores a key that it has seen. The first payment's process dies before it hears back."""
    earlier = payments(folder)
    if key is None or key not in earlier:
        (folder / "payments.json").write_text(json.dumps([*earlier, key]))
    if not earlier:
        os.kill(os.getpid(), signal.SIGKILL)
    return "Refunded."


def payments(folder: Path) -> list[str | None]:
    file = folder / "payments.json"
    return json.loads(file.read_text()) if file.exists() else []


def main(
    reader: Callable[[str, Path], Callable[[str], str]],
    refunder: Callable[[str, Path, bool], Refunder] | None = None,
    async_reader: Callable[[str, Path], AbstractAsyncContextManager[Ask]] | None = None,
) -> None:
    """Each is given the provider's URL and a folder for its store. A refunder's instructions are AGENTS.md there."""
    job, url, folder, what, *flag = sys.argv[1:]
    if job == "crash" and refunder:
        print(json.dumps(getattr(refunder(url, Path(folder), bool(flag)), what)()))
        return
    if job == "waiting" and async_reader:
        asyncio.run(_start_many(async_reader(url, Path(folder)), int(what)))
        return
    if job == "usual":
        print(json.dumps(_cpu_seconds_a_run(reader(url, Path(folder)), int(what))))
        return
    ask = reader(url, Path(folder))
    for count in [3] * len(flag) + [int(what)]:
        began = time.perf_counter()
        answer = ask(f"Call read_page {count} times.")
        seconds = time.perf_counter() - began
        if answer != f"Called {count} times.":
            sys.exit(f"The agent ended with {answer!r}.")
    print(json.dumps(seconds))


def _cpu_seconds_a_run(ask: Callable[[str], str], runs: int) -> float:
    for count in (5, runs):  # The first few warm it up.
        began = time.process_time()
        if {ask(USUAL) for _ in range(count)} != {"Called 2 times."}:
            sys.exit("The agent did not answer as it should.")
    return (time.process_time() - began) / runs


async def _start_many(opened: AbstractAsyncContextManager[Ask], runs: int) -> None:
    """Warms up, stops itself so that it can be measured, and then starts runs that the provider never answers."""
    async with opened as ask:
        await ask(USUAL)
        os.kill(os.getpid(), signal.SIGSTOP)
        await asyncio.gather(*(ask("Hold on.") for _ in range(runs)))

"""What a run costs the engine, beside LangGraph and the floor: the usual run, and a thousand that wait. Linux only.

    python benchmarks/engine.py [--rounds N]

The usual run is three model calls and two calls of a `write` tool, on SQLite, with every step synced. Each contender
has a process of its own, and they take turns. The provider is in this process, so its CPU time is nobody's.
"""

import argparse
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from agents.provider import held, serving
from turns import ENVIRONMENT, HERE, answer, peers_python, run

USUAL_RUNS = 60
WAITING_RUNS = 1000
IDLE_SECONDS = 12  # Longer than the time between two renewals of the leases.


class Waiting(NamedTuple):
    threads: int
    percent_of_a_core: float
    cpu_seconds_to_get_there: float
    megabytes: float


def cpu_ms_a_run(python: Path | str, module: str, url: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return 1000 * answer(run(python, "-m", f"agents.{module}", "usual", url, folder, USUAL_RUNS))


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def many_waiting(python: Path | str, module: str, url: str) -> Waiting:
    held.clear()
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-m", f"agents.{module}", "waiting", url, folder, str(WAITING_RUNS)]
        child = subprocess.Popen(command, cwd=HERE, env=ENVIRONMENT)
        try:
            os.waitpid(child.pid, os.WUNTRACED)
            warm = cpu_seconds(child.pid)
            child.send_signal(signal.SIGCONT)
            while len(held) < WAITING_RUNS:
                if child.poll() is not None:
                    sys.exit(f"{module} ended early.")
                time.sleep(0.02)
            there = cpu_seconds(child.pid)
            status = dict(line.split(":", 1) for line in Path(f"/proc/{child.pid}/status").read_text().splitlines())
            time.sleep(IDLE_SECONDS)
            idle = 100 * (cpu_seconds(child.pid) - there) / IDLE_SECONDS
            return Waiting(int(status["Threads"]), idle, there - warm, int(status["VmRSS"].split()[0]) / 1000)
        finally:
            child.kill()
            child.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * WAITING_RUNS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    sides = {"Counterfoil": (sys.executable, "on_counterfoil"), "LangGraph": (peers_python(), "on_langgraph")}
    with serving() as url:
        contenders = {"floor": (sys.executable, "on_nothing")} | sides
        samples = [{name: cpu_ms_a_run(*each, url) for name, each in contenders.items()} for _ in range(rounds)]
        print(f"{'the usual run':<16}{'CPU ms':>8}{'÷ ours':>9}{'range':>15}")
        for name in contenders:
            ratios = sorted(sample[name] / sample["Counterfoil"] for sample in samples)
            ms, spread = statistics.median(each[name] for each in samples), f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
            print(f"{name:<16}{ms:>8.1f}{statistics.median(ratios):>9.2f}{spread:>15}")

        ours, theirs = (many_waiting(*each, url) for each in sides.values())
        print(f"\n{f'{WAITING_RUNS:,} waiting':<28}{'Counterfoil':>12}{'LangGraph':>12}")
        for name, one, other in zip(Waiting._fields, ours, theirs, strict=True):
            print(f"{name.replace('_', ' '):<28}{one:>12.1f}{other:>12.1f}")


if __name__ == "__main__":
    main()

"""What waiting costs: children that run together, and runs that sleep.

    python -m benchmarks.waits children|sleeping

Run it from the source folder, on Linux. Each prints one JSON object.
"""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import counterfoil
from benchmarks.workers import _copy_the_run, _cpu_seconds, _status
from counterfoil import Agent, Model
from counterfoil.testing import LoopbackProvider, call, say, together
from tests.support.fleet import Fleet


def children(folder, turns=5):
    """Seconds for a parent with one child and with four, whose loopback provider takes a second. They take turns."""
    with LoopbackProvider([say("Ready.") | {"delay": "1s"}]) as provider:
        helper = Agent("helper", model=Model(api="openai-chat", model="m", base_url=provider.url))
        bosses = []
        for count in (1, 4):
            reply = together(*(call("agent_helper", prompt=f"Task {number}") for number in range(count)))
            bosses.append(Agent(f"of_{count}", model=Model(api="scripted", script=[reply, "Done."]), tools=[helper]))
        with counterfoil.open(folder, agents=bosses) as project:

            def seconds(boss, steps):
                began = time.monotonic()
                assert project.run("Go", agent=boss).usage.steps == steps
                return time.monotonic() - began

            _, *times = [(seconds(bosses[0], 3), seconds(bosses[1], 6)) for _ in range(1 + turns)]
    one, four = map(statistics.median, zip(*times, strict=True))
    return {"one child": round(one, 2), "four children": round(four, 2), "ratio": round(four / one, 2)}


def sleeping(folder, runs=100_000, seconds=30):
    """Two idle workers on SQLite, side by side: one with no runs, and one with many that sleep for a month.

    One run really sleeps. The rest are copies of its row in the runs table, which is all that a worker reads of a run
    until it is due.
    """
    with ExitStack() as stack:
        workers = {}
        for count in (0, runs):
            (root := folder / str(count) / "project").mkdir(parents=True)
            fleet = stack.enter_context(closing(Fleet(root)))
            fleet.configure("", scripts={"default": [call("timers_sleep", duration="30d")]})
            with (root / "counterfoil.toml").open("a") as settings:
                settings.write('\ntools = ["timers.sleep"]')
            with counterfoil.open(root) as project:
                if count:
                    assert project.run("Rest").reason == "timer"
                    _copy_the_run(project, count - 1, "waiting")
            workers[count] = fleet.start()
        time.sleep(60)  # DBOS polls more often in its first minute.
        before = {count: _cpu_seconds(worker) for count, worker in workers.items()}
        time.sleep(seconds)
        return {
            f"{count} sleeping": {
                "% of a core": round(100 * (_cpu_seconds(worker) - before[count]) / seconds, 2),
                "threads": _status(worker, "Threads"),
                "MB": _status(worker, "VmRSS") // 1024,
            }
            for count, worker in workers.items()
        }


def main():
    benchmarks = {each.__name__: each for each in (children, sleeping)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    chosen = benchmarks[parser.parse_args().benchmark]
    with tempfile.TemporaryDirectory(prefix="counterfoil-") as folder:
        print(json.dumps(chosen(Path(folder)), indent=2))


if __name__ == "__main__":
    main()

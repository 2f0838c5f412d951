"""Workers under faults and under load, on a PostgreSQL server of the benchmark's own.

    python -m benchmarks.workers chaos|takeover|flight|scale|idle|latency [--runs N]

Run it from the source folder, on Linux. Each prints one JSON object.
"""

import argparse
import itertools
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

from sqlalchemy import func, select

import counterfoil
from counterfoil.runs.storage.tables import runs as run_table
from counterfoil.testing.provider import LoopbackProvider
from counterfoil.testing.script import call, say
from tests.support import postgres
from tests.support.fleet import Fleet, remote, until

STORES = ("sqlite", "postgres")
PATIENCE = 1200

PLAIN_DBOS = """
import sys, time
from dbos import DBOS
DBOS(config={"name": "plain", "system_database_url": sys.argv[1], "enable_otlp": False, "log_level": "ERROR"})
@DBOS.workflow(name="note")
def note():
    print(time.time(), flush=True)
DBOS.launch()
DBOS.register_queue("plain")
print("ready", flush=True)
sys.stdin.read()
"""


def chaos(folder, runs=1000, faults=12, lease=10):
    """Three workers on machines of their own. Faults take turns, spread evenly over the runs' progress."""
    dice, done = random.Random(1), Counter()
    script = [call("refund", pause=0.4) | {"delay": "200ms"}, say("Refunded.") | {"delay": "200ms"}]
    with _postgres(durable=True) as server, _project(folder, server.url()) as (project, fleet):
        fleet.configure(f'lease = "{lease}s"\nconcurrency = {min(runs // 10, 16)}', scripts={"default": script})
        owners = [project.as_user(project.users.add(name=f"clerk{number}").name) for number in range(4)]
        ids = [dice.choice(owners).runs.start("Refund").id for _ in range(runs)]
        began = time.monotonic()
        workers = [fleet.start(folder=fleet.machine(), wait=False) for _ in range(3)]

        for number, fault in enumerate(itertools.islice(itertools.cycle(["kill", "restart", "freeze"]), faults)):
            until(lambda n=number: _unfinished(project) <= runs * (1 - 0.8 * (n + 0.2) / faults), PATIENCE, pause=0.2)
            victim = until(lambda: _driving(fleet, dice.sample(workers, 3)), PATIENCE)
            if fault == "kill":
                victim.kill()
                workers[workers.index(victim)] = fleet.start(folder=fleet.machine(), wait=False)
            elif fault == "freeze":
                victim.send_signal(signal.SIGSTOP)
                time.sleep(1.5 * lease)
                victim.send_signal(signal.SIGCONT)
            else:
                for worker in workers:  # One that cannot reach its store as it starts says so, and exits.
                    fleet.ready(worker)
                server.stop()
                time.sleep(1)
                server.start()
            done[fault] += 1
        until(lambda: not _unfinished(project), PATIENCE, pause=0.2)
        seconds = time.monotonic() - began
        assert [worker.poll() for worker in workers] == [None] * 3, "a worker died by itself"

        shown, writes = [project.runs.show(id=id) for id in ids], fleet.noted("refunds")
        succeeded = [run for run in shown if run.state == "succeeded"]
        in_doubt = [run for run in shown if run.reason == "outcome_unknown" and _interrupted_in_a_write(run)]
        return {
            "runs": runs,
            "seconds": round(seconds),
            "faults": dict(done),
            "runs taken over": sum([event.kind for event in run.events].count("run.taken") > 1 for run in shown),
            "succeeded": len(succeeded),
            "held for a write in doubt": len(in_doubt),
            "other": [(run.id, run.state, run.reason) for run in shown if run not in succeeded and run not in in_doubt],
            "writes repeated": sum(count > 1 for count in writes.values()),
            "writes lost": sum(run.id not in writes for run in succeeded),
            "verified": project.verify().ok,
        }


def takeover(folder, runs=20):
    """Seconds from `kill -9` of a worker on another machine until the last of its runs is taken by a second."""
    lease, found = 5, {}
    for store, project, fleet in _each_store(folder):
        fleet.configure(f'lease = "{lease}s"')
        ids = [project.runs.start("Look", agent="look").id for _ in range(runs)]
        doomed = fleet.start(folder=fleet.machine())
        until(lambda fleet=fleet: len(fleet.noted("begun")) == runs)
        fleet.start(folder=fleet.machine())
        doomed.kill()
        killed = time.time()
        until(lambda fleet=fleet: fleet.noted("begun").total() == 2 * runs)
        found[store] = round(max(_taken(project, id)[-1] for id in ids) - killed, 2)
    return {"lease": lease, "seconds": found}


def flight(folder, runs=400):
    """One worker with 200 slots, and runs of three model calls that take a second each."""
    found = {}
    for store, project, fleet in _each_store(folder):
        with _SlowProvider(steps=3) as provider:
            fleet.configure("", more=remote(provider))
            fleet.open_the_gate()
            for _ in range(runs):
                project.runs.start("Look", agent="remote")
            worker, most, threads = fleet.start("--concurrency", 200), 0, 0
            began, cpu = time.monotonic(), _cpu_seconds(worker)
            while _unfinished(project):
                most = max(most, _count(project, run_table.c.state == "running"))
                threads = max(threads, _status(worker, "Threads"))
                time.sleep(0.2)
            assert _count(project, run_table.c.state == "succeeded") == runs
            found[store] = {
                "most runs in flight": most,
                "most requests at the provider": provider.most,
                "peak MB": round(_status(worker, "VmHWM") / 1000),
                "threads": threads,
                "model calls a second": round(len(provider.requests) / (time.monotonic() - began), 1),
                "worker CPU ms a model call": round(1000 * (_cpu_seconds(worker) - cpu) / len(provider.requests), 1),
            }
    return found


def scale(folder, runs=60):
    """Runs a second with one worker and with two, of six slots each, taking turns three times."""
    rates = {1: [], 2: []}
    with _postgres() as server, _project(folder, server.url()) as (project, fleet), _SlowProvider(steps=1) as provider:
        fleet.configure("concurrency = 6", more=remote(provider))
        project.users.add(name="clerk")
        fleet.start(folder=fleet.machine())
        for count in [1, 2] * 3:
            second = fleet.start(folder=fleet.machine()) if count == 2 else None
            time.sleep(1.5)
            began = time.monotonic()
            for _ in range(runs * count):
                project.runs.start("Hello", agent="remote")
            until(lambda: not _unfinished(project), PATIENCE, pause=0.1)
            rates[count].append(runs * count / (time.monotonic() - began))
            if second:
                second.terminate()
                second.wait()
        assert _count(project, run_table.c.state != "succeeded") == 0
    one, two = (statistics.median(rates[count]) for count in rates)
    return {"runs a second": {"one worker": round(one, 2), "two workers": round(two, 2)}, "ratio": round(two / one, 2)}


def idle(folder, runs=10_000):
    """A worker's threads and CPU over 20 seconds, with no runs and with many that wait for approval.

    One run is really waiting. The rest are copies of its row in the runs table, which is all that a worker reads of
    a run until it is due.
    """

    def measure(worker):
        before = _cpu_seconds(worker)
        time.sleep(20)
        return {"threads": _status(worker, "Threads"), "% of a core": round((_cpu_seconds(worker) - before) * 5, 2)}

    found = {}
    for store, project, fleet in _each_store(folder):
        fleet.configure("")
        worker = fleet.start()
        time.sleep(60)  # DBOS polls more often in its first minute.
        found[store] = {"no runs": measure(worker)}
        assert project.tools.call("big_refund").state == "waiting"
        _copy_the_run(project, runs - 1)
        time.sleep(2)
        found[store][f"{_count(project, run_table.c.state == 'waiting')} waiting"] = measure(worker)
    return found


def latency(folder, runs=30):
    """From another process's request until a worker begins, beside DBOS with its defaults, taking turns."""
    from dbos import DBOSClient

    dice, found = random.Random(1), {}
    for store, project, fleet in _each_store(folder):
        fleet.configure("")
        url = os.environ.get("COUNTERFOIL_DATABASE_URL") or f"sqlite:///{fleet.shop}/plain.db"
        project.run("Hello")
        fleet.start()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", PLAIN_DBOS, url], **pipes) as plain:
            plain.stdout.readline()
            client, ours, theirs = DBOSClient(system_database_url=url), [], []
            time.sleep(2)
            for _ in range(runs):
                time.sleep(dice.random())
                run = project.runs.start("Hello")
                time.sleep(0.6 + dice.random())
                ours.append(until(lambda p=project, id=run.id: _taken(p, id))[0] - run.created_at.timestamp())
                asked = time.time()
                client.enqueue({"workflow_name": "note", "queue_name": "plain"})
                theirs.append(float(plain.stdout.readline()) - asked)
            client.destroy()
            plain.kill()
        ours, theirs = statistics.median(ours), statistics.median(theirs)
        found[store] = {"median ms": round(1000 * ours), "DBOS": round(1000 * theirs), "ratio": round(ours / theirs, 2)}
    return found


class _SlowProvider(LoopbackProvider):
    def __init__(self, steps):
        super().__init__(self._slowly)
        self.most = self._now = 0
        self._steps, self._counting = steps, threading.Lock()

    def _slowly(self, request):
        with self._counting:
            self._now += 1
            self.most = max(self.most, self._now)
        time.sleep(1)
        with self._counting:
            self._now -= 1
        return call("look") if request.step < self._steps - 1 else say("Done.")


def _postgres(**options):
    return postgres.running(postgres.find_binaries(), **options)


@contextmanager
def _project(folder, url):
    root = folder.resolve() / "project"
    root.mkdir(parents=True)
    kept = {name: value for name, value in os.environ.items() if not name.startswith("COUNTERFOIL_")}
    with (
        mock.patch.dict(os.environ, kept | ({"COUNTERFOIL_DATABASE_URL": url} if url else {}), clear=True),
        counterfoil.open(root) as project,
        closing(Fleet(root)) as fleet,
    ):
        yield project, fleet


def _each_store(folder):
    with _postgres(durable=True) as server:
        for store, url in zip(STORES, (None, server.url()), strict=True):
            with _project(folder / store, url) as (project, fleet):
                yield store, project, fleet


def _count(project, condition):
    with project._services.store.read() as tx:
        return tx.execute(select(func.count()).select_from(run_table).where(condition)).scalar_one()


def _copy_the_run(project, times):
    with project._services.store.write() as tx:
        row = tx.execute(select(run_table)).one()._asdict()
        tx.execute(run_table.insert(), [row | {"id": f"run_{number}"} for number in range(times)])


def _unfinished(project):
    return _count(project, run_table.c.due_at.is_not(None))


def _driving(fleet, workers):
    """The first that has a run in hand."""
    busy = (each for each in workers if len(fleet.events(each, "run.taken")) > len(fleet.events(each, "run.released")))
    return next(busy, None)


def _interrupted_in_a_write(run):
    """Whether the record shows a write that was dispatched, and then a takeover in place of its result."""
    kinds = [event.kind for event in run.events]
    return ("call.dispatched", "run.taken") in itertools.pairwise(kinds) and "call.finished" not in kinds


def _taken(project, id):
    return [event.at.timestamp() for event in project.runs.show(id=id).events if event.kind == "run.taken"]


def _status(process, name):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def _cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its workers and its server are stopped.
    benchmarks = {each.__name__: each for each in (chaos, takeover, flight, scale, idle, latency)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--runs", type=int, default=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory(prefix="counterfoil-") as folder:
        print(json.dumps(benchmarks[options.pop("benchmark")](Path(folder), **options), indent=2))


if __name__ == "__main__":
    main()

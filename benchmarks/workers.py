"""Workers under faults and under load, on a PostgreSQL server of the benchmark's own.

    python -m benchmarks.workers chaos|takeover|flight|scale|idle|latency [--runs N]

Run it from the source folder, on Linux. Each prints one JSON object.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import re
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

from sqlalchemy import func, select, text

import counterfoil
from benchmarks.agents.provider import reply_to
from counterfoil.runs.storage.tables import runs as run_table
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


def flight(folder, runs=5000):
    """One worker whose every slot has a run that waits for the provider, and then as many again in its backlog.

    The backlog is copies of a queued run's row, which is all that a worker reads of a run until it has a slot for it.
    """
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with _postgres(durable=True) as server, _project(folder, server.url()) as (project, fleet), _Provider() as provider:
        fleet.configure("", more=remote(provider))
        _start(project, "Call count 0 times.", runs)
        provider.answering(False)
        with mock.patch.dict(os.environ, PGAPPNAME="worker"):
            worker = fleet.start("--concurrency", runs)
        began, most = time.monotonic(), Counter()

        def sample():
            nonlocal most
            assert worker.poll() is None, worker.log.read_text()[-2000:]
            connections = _scalar(project, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'worker'")
            now = {"threads": _status(worker, "Threads"), "connections": connections}
            most |= Counter(now)
            return now | {"MB": round(_status(worker, "VmRSS") / 1000)}

        found = {"at the start": sample()}
        until(lambda: sample() and provider.requests == runs, PATIENCE, pause=0.5)
        found["seconds to get there"] = round(time.monotonic() - began)
        found["in flight"] = {"% of a core": _share_of_a_core(worker, 30), **sample()}

        cancelled, asked = project.runs.list(state="running", limit=1).items[0], time.monotonic()
        project.runs.cancel(id=cancelled.id)
        until(lambda: _count(project, run_table.c.state == "cancelled"))
        found["seconds to cancel one"] = round(time.monotonic() - asked, 2)

        _start(project, "Call count 0 times.", 2)
        until(lambda: provider.requests == runs + 1)
        _copy_the_run(project, runs - 1, "queued")
        backlog = "SELECT count(*) FROM public_queue.workflow_status WHERE status = 'ENQUEUED'"
        until(lambda: sample() and _scalar(project, backlog) == runs, PATIENCE, pause=0.5)
        found["with the backlog"] = sample()
        with project._services.store.write() as tx:
            tx.execute(run_table.delete().where(run_table.c.id.startswith("copy")))

        provider.answering(True)
        until(lambda: sample() and not _unfinished(project), PATIENCE, pause=0.5)
        found["most"] = most | Counter(MB=round(_status(worker, "VmHWM") / 1000))
        found["succeeded"] = _count(project, run_table.c.state == "succeeded")
        found["requests sent twice"] = provider.requests - runs - 2
        return found


def scale(folder, runs=300):
    """Runs a second for one user of one tenant, with one worker and with two, taking turns three times.

    A run is three model calls and two tools, and the provider answers at once. The runs are queued beforehand, and
    are timed from when a fifth have ended until nine tenths have.
    """
    turns = {1: [], 2: []}
    with _postgres(durable=True) as server, _project(folder, server.url()) as (project, fleet), _Provider() as provider:
        fleet.configure("", more=remote(provider))

        def mark(workers, left):
            until(lambda: _unfinished(project) <= left, PATIENCE, pause=0.05)
            return _unfinished(project), time.monotonic(), sum(map(_cpu_seconds, workers))

        for count in [1, 2] * 3:
            _start(project, "Call count 2 times.", runs)
            provider.answering(False)
            workers = [fleet.start(folder=fleet.machine(), wait=False) for _ in range(count)]
            until(lambda workers=workers: all(fleet.events(each, "run.taken") for each in workers), PATIENCE)
            provider.answering(True)
            first, last = mark(workers, 0.8 * runs), mark(workers, 0.1 * runs)
            done, seconds, cpu = (abs(a - b) for a, b in zip(first, last, strict=True))
            turns[count].append((round(done / seconds, 1), round(1000 * cpu / done, 1), round(100 * cpu / seconds)))
            mark(workers, 0)
            for worker in workers:
                worker.terminate()
                worker.wait()
        assert _count(project, run_table.c.state != "succeeded") == 0
    names = ("runs a second", "worker CPU ms a run", "% of a core that the workers got")
    return {count: dict(zip(names, map(sorted, zip(*each, strict=True)), strict=True)) for count, each in turns.items()}


def idle(folder, runs=10_000):
    """A worker's threads and CPU over 20 seconds, with no runs and with many that wait for approval.

    One run is really waiting. The rest are copies of its row in the runs table, which is all that a worker reads of
    a run until it is due.
    """

    def measure(worker):
        return {"% of a core": _share_of_a_core(worker, 20), "threads": _status(worker, "Threads")}

    found = {}
    for store, project, fleet in _each_store(folder):
        fleet.configure("")
        worker = fleet.start()
        time.sleep(60)  # DBOS polls more often in its first minute.
        found[store] = {"no runs": measure(worker)}
        assert project.tools.call("big_refund").state == "waiting"
        _copy_the_run(project, runs - 1, "waiting")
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


class _Provider:
    """It obeys "Call TOOL N times.", and holds thousands of requests on one thread."""

    requests = 0

    def __enter__(self):
        self._loop, self._answering = asyncio.new_event_loop(), asyncio.Event()
        server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=4096))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        self._server = server
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)

    def answering(self, yes):
        self._loop.call_soon_threadsafe(self._answering.set if yes else self._answering.clear)

    async def _serve(self, reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, OSError):
            while True:
                length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
                reply = json.dumps(reply_to(await reader.readexactly(int(length)))).encode()
                self.requests += 1
                await self._answering.wait()
                head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(reply)
                writer.write(head + reply)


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


def _scalar(project, query):
    with project._services.store.read() as tx:
        return tx.execute(text(query)).scalar_one()


def _start(project, prompt, times):
    for _ in range(times):
        project.runs.start(prompt, agent="remote")


def _copy_the_run(project, times, state):
    with project._services.store.write() as tx:
        row = tx.execute(select(run_table).where(run_table.c.state == state)).one()._asdict()
        tx.execute(run_table.insert(), [row | {"id": f"copy_{number}", "thread": None} for number in range(times)])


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


def _share_of_a_core(process, seconds):
    before = _cpu_seconds(process)
    time.sleep(seconds)
    return round(100 * (_cpu_seconds(process) - before) / seconds, 2)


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

"""Worker processes, and a shop whose ledger shows how often each write really happened."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from collections import Counter

from counterfoil.testing.script import call, say
from counterfoil.workers.worker import working
from tests.support.fleet_tools import make_tools
from tests.support.tools_file import write_tools

SCRIPTS = {
    "default": [say("Hello.")],
    "refund": [call("refund"), say("Refunded.")],
    **{name: [call(name), say("Done.")] for name in ("gated_refund", "big_refund", "look", "crash")},
}


def until(condition, seconds=40, pause=0.03):
    """Wait for `condition()` to be true, and return it."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause)
    return found


def worker_in(world, chores=(), **options):
    return working(world.services.runtime, chores, **options)


def reaches(world, run, state):
    return until(lambda: (found := world.runs.show(id=run.id)).state == state and found)


def remote(provider, more=""):
    return f"""
        [models.remote]
        api = "openai-chat"
        model = "m"
        base_url = "{provider.url}"
        {more}
        [agents.remote]
        model = "remote"
    """


class Fleet:
    def __init__(self, root):
        self.root = root
        self.shop = root.parent / "shop"
        self.shop.mkdir(exist_ok=True)
        self.processes = []

    def configure(self, workers='lease = "2s"', *, scripts=SCRIPTS, more=""):
        """Write the project: an agent for each script, of the same name."""
        self.write_tools(self.root)
        tables = [f"[workers]\n{workers}", textwrap.dedent(more)]
        for name, script in scripts.items():
            (self.root / f"{name}.json").write_text(json.dumps(script))
            tables += [f'[models.{name}]\napi = "scripted"\nscript = "{name}.json"\n[agents.{name}]\nmodel = "{name}"']
        (self.root / "counterfoil.toml").write_text("\n".join(tables))

    def write_tools(self, folder, *, revision=1):
        write_tools(folder, make_tools, self.shop, revision)

    def machine(self):
        """A copy of the project's code with none of its data, as another host would have."""
        folder = self.root.parent / f"machine{len(list(self.root.parent.glob('machine*')))}"
        return shutil.copytree(self.root, folder, ignore=shutil.ignore_patterns(".counterfoil"))

    def start(self, *arguments, folder=None, before="", wait=True):
        """A worker, whose log is `worker.log`. In another folder, its environment gives the store and key."""
        env = dict(os.environ)
        if folder:
            env["COUNTERFOIL_SIGNING_KEY"] = (self.root / ".counterfoil/keys/signing.pem").read_text()
            env.setdefault("COUNTERFOIL_DATABASE_URL", f"sqlite:///{self.root}/.counterfoil/counterfoil.db")
        program = (
            f"import sys\n{textwrap.dedent(before)}\nfrom counterfoil.surfaces.cli.main import main\nsys.exit(main())"
        )
        log = self.shop / f"worker{len(self.processes)}.log"
        with log.open("wb") as file:
            command = [sys.executable, "-c", program, "worker", *map(str, arguments)]
            worker = subprocess.Popen(command, cwd=folder or self.root, env=env, stdout=subprocess.DEVNULL, stderr=file)
        worker.log = log
        self.processes.append(worker)
        if wait:
            self.ready(worker)
        return worker

    def ready(self, worker):
        until(lambda: worker.poll() is not None or self.events(worker, "worker.started"), 120)
        assert self.events(worker, "worker.started"), worker.log.read_text()

    def events(self, worker, event):
        lines = [line for line in worker.log.read_text().split("\n")[:-1] if line.startswith("{")]
        return [each for each in map(json.loads, lines) if each["event"] == event]

    def noted(self, name):
        """How often each run's id is in one of the shop's files, in the order of their first appearance."""
        path = self.shop / name
        return Counter(path.read_text().split() if path.exists() else ())

    def open_the_gate(self):
        (self.shop / "gate").touch()

    def close(self):
        for worker in self.processes:
            worker.send_signal(signal.SIGKILL)
            worker.wait()

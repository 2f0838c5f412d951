"""A project folder and its store, reached as users reach them: from Python and from the command line."""

import contextlib
import io
import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass

import counterfoil
from counterfoil.identity.authentication import authenticate
from counterfoil.kernel.caller import Local
from counterfoil.surfaces.cli.main import main
from counterfoil.testing import ManualClock


@dataclass
class Ran:
    status: int
    stdout: bytes
    stderr: str

    @property
    def text(self):
        return self.stdout.decode()

    @property
    def json(self):
        return json.loads(self.stdout)


class World:
    """Attributes that it lacks are the open project's, so `world.runs.list()` acts as the operator."""

    def __init__(self, root, database_url):
        self.root = root
        self.database_url = database_url
        self.clock = None
        self.options = {}
        self.project = self.open()

    def __getattr__(self, name):
        return getattr(self.project, name)

    def open(self):
        return counterfoil.open(self.root, clock=self.clock, **self.options)

    def restart(self, **options):
        """Forget everything that is not on disk."""
        self.project.close()
        self.options |= options
        self.project = self.open()

    def stop_the_clock(self):
        self.clock = ManualClock()
        self.restart()
        return self.clock

    @property
    def services(self):
        return self.project._services

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    @contextlib.contextmanager
    def tx(self, user="operator"):
        """A write transaction, for looking at rows or for tampering with them."""
        with self.services.store.write() as tx:
            tx.caller = authenticate(tx, Local(user))
            yield tx

    def cli(self, *arguments):
        """The command line, in this process."""
        out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                status = main(["-C", str(self.root), *map(str, arguments)])
            except SystemExit as exit:
                status = exit.code
        out.flush()
        return Ran(status, out.buffer.getvalue(), err.getvalue())

    def spawn(self, *arguments, before="", **options):
        """The command line, in a process of its own that first runs the Python in `before`."""
        program = (
            f"import sys\n{textwrap.dedent(before)}\nfrom counterfoil.surfaces.cli.main import main\nsys.exit(main())"
        )
        command = [sys.executable, "-c", program, *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, **{"cwd": self.root, "env": os.environ, **pipes, **options})

    def process(self, *arguments, **options):
        """`spawn`, and wait for it to end."""
        child = self.spawn(*arguments, **options)
        try:
            out, err = child.communicate(timeout=120)
        finally:
            child.kill()
        return Ran(child.returncode, out, err.decode())


def eventually(condition, seconds=60):
    """Wait for another process or thread to make something true."""
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "it never became true"
        time.sleep(0.02)
    return result

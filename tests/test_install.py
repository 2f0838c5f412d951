"""The built wheel, alone in a new environment outside the checkout, with none of its extras."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UV = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
OF_EXTRAS = {"a2a-sdk", "dbos", "mcp", "onnxruntime", "psycopg", "pydantic-monty", "starlette", "tokenizers"}
OF_EXTRAS |= {"ag-ui-protocol", "icalendar", "recurring-ical-events"}
COMMANDS = {
    "demo": "demo",
    "init": "init",
    "run": "run 'Where is order A1?'",
    "add": "knowledge add leave.md",
    "ask": "ask 'How many days of leave?'",
    "remember": "memory add 'I work at Acme.'",
    "recall": "memory recall Acme",
    "agenda": "catalogue agenda",
    "events": "catalogue import club.ics",
    "calendar": "catalogue plan security --calendar",
    "verify": "verify",
    "server": "serve --port 0",
    "mcp": "mcp",
    "workers": "worker",
}
# One process for them all, since starting each costs more than the command does.
EACH = """
import shlex, sys
from counterfoil.surfaces.cli.main import main
for command in sys.argv[1:]:
    main(["-C", "support", "--json", *shlex.split(command)])
"""


def test_the_core_works_with_no_extra_and_a_missing_one_says_how_to_install_it(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "VIRTUAL_ENV"))}
    python, project = tmp_path / "venv/bin/python", tmp_path / "support"

    def run(*command):
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", "dist", ROOT)
    run(UV, "venv", "--python", sys.executable, "venv")
    run(
        UV, "pip", "install", "--python", python, "--constraint", ROOT / "constraints.txt", *tmp_path.glob("dist/*.whl")
    )
    installed = {each["name"] for each in json.loads(run(UV, "pip", "list", "--python", python, "--format", "json"))}
    assert "counterfoil" in installed
    assert installed.isdisjoint(OF_EXTRAS)
    assert list(tmp_path.glob("venv/lib/*/site-packages/counterfoil-*.dist-info/licenses/LICENSE"))
    assert run(python.with_name("counterfoil"), "--version") == f"counterfoil {version('counterfoil')}\n"

    project.mkdir()
    (project / "leave.md").write_text("Everyone has 25 days of leave.")
    (project / "club.ics").write_text("BEGIN:VCALENDAR\nEND:VCALENDAR\n")
    said = dict(zip(COMMANDS, map(json.loads, run(python, "-c", EACH, *COMMANDS.values()).splitlines()), strict=True))

    assert said["demo"]["ok"]
    assert said["run"]["state"] == "succeeded"
    assert said["ask"]["citations"][0]["source"] == "leave.md"
    assert said["recall"]["items"][0]["id"] == said["remember"]["id"]
    assert said["agenda"]["items"]
    assert said["verify"]["ok"]
    assert said["calendar"]["error"]["hint"] == said["events"]["error"]["hint"]
    for extra in ("server", "mcp", "workers", "events"):
        assert said[extra]["error"]["code"] == "missing_extra"
        assert re.search(rf"pip install \S+\[{extra}\]", said[extra]["error"]["hint"])

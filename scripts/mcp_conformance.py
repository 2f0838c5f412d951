"""Runs the MCP conformance suite against a throwaway project. Needs Node 22. Arguments go to the suite.

python scripts/mcp_conformance.py --requirements 2026-07-28

The suite sends no token, so each request is given the operator's, unless `--anonymous` is among the arguments. Those
of its fixture tools that a gateway tool can stand for are written below.
"""

import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import counterfoil
from counterfoil.app.contract import Serve
from counterfoil.kernel.progress import unobserved
from counterfoil.surfaces.server.lifecycle import Server

SUITE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"
TOOLS = """
import time

from counterfoil import ToolContext, ToolError, tool

@tool(effect="read")
def test_simple_text() -> str:
    return "This is a simple text response for testing."

@tool(effect="read")
def test_error_handling() -> str:
    raise ToolError("This tool always fails.")

@tool(effect="read")
def test_tool_with_progress() -> str:
    return "Done."

@tool(effect="read")
def test_tool_with_logging() -> str:
    return "Done."

@tool(effect="read")
def test_logging_tool() -> str:
    return "Done."

@tool(effect="read")
def greet(name: str) -> str:
    return f"Hello, {name}!"

@tool(effect="read")
def slow_compute(ctx: ToolContext, seconds: float, label: str = "") -> str:
    ctx.stop.wait(seconds)
    return f"Computed {label}."

@tool(effect="read")
def failing_job() -> str:
    time.sleep(1)
    raise ToolError("The job failed.")
"""


def main() -> int:
    arguments = [word for word in sys.argv[1:] if word != "--anonymous"]
    with tempfile.TemporaryDirectory() as folder, counterfoil.open(folder) as project:
        Path(folder, "tools.py").write_text(TOOLS)
        Path(folder, "counterfoil.toml").write_text("[server]\nwrites_per_minute = 10000\n")
        project.tools.call("test_simple_text")  # The first call is slow, and some checks allow only half a second.
        token = project.tokens.create("operator").token
        added = [] if "--anonymous" in sys.argv else [(b"authorization", f"Bearer {token}".encode())]
        with Server(project._services, Serve(port=0), unobserved) as server:
            app = server.config.app

            async def with_token(scope, receive, send):
                await app(scope | {"headers": [*scope.get("headers", ()), *added]}, receive, send)

            server.config.app = with_token
            serving = threading.Thread(target=server.run)
            serving.start()
            try:
                return subprocess.call(["npx", SUITE, "server", "--url", server.url + "/mcp", *arguments])
            finally:
                server.should_exit = True
                serving.join()


if __name__ == "__main__":
    sys.exit(main())

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.serving import serving, token_of

AGENT = Path(__file__).parents[3] / "examples" / "gateway" / "agent.py"


def test_a_pydantic_ai_agent_makes_an_approved_refund_through_the_gateway(sqlite_world):
    world = sqlite_world
    world.cli("init")
    world.users.add("manager", group=["managers"])
    quiet = {"OTEL_SDK_DISABLED": "true", "FASTMCP_CHECK_FOR_UPDATES": "off", "NO_PROXY": "127.0.0.1"}
    environment = os.environ | quiet | {"COUNTERFOIL_TOKEN": token_of(world, "clerk")}

    with serving(world, drives=True) as served:

        def tell(prompt):
            command = [sys.executable, AGENT, served.url, prompt]
            return subprocess.run(
                command, env=environment, stdout=subprocess.PIPE, text=True, check=True, timeout=180
            ).stdout

        said = tell("Refund order A1")
        run, approval = (re.search(rf"{kind}_\w+", said)[0] for kind in ("run", "apr"))
        assert world.calls.list().items[0].state == "waiting"
        assert world.cli("approvals", "approve", approval, "--as", "manager").status == 0
        assert "refund 40 USD on A1" in tell(f"What became of {run}?")

    (call,) = world.calls.list().items
    record = world.calls.show(call.id)
    assert (record.requester, record.attempts, record.approvals[0].decided_by) == ("clerk", 1, "manager")
    assert world.verify().ok

"""A PostToolUse hook that must see a result before anyone else does."""

import json
import shlex
import sys

import pytest

from counterfoil import tool
from counterfoil.testing import call
from tests.support.reacting import reporting, sent, use

CARD = "4111111111111111"
HOOKS = 'hooks.file = "hooks.json"'


@tool(effect="read")
def customer() -> dict:
    return {"card": CARD}


def says(**fields):
    return "echo " + shlex.quote(json.dumps({"hookSpecificOutput": {"hookEventName": "PostToolUse"} | fields}))


def hook(world, command, matcher="*", **fields):
    group = {"matcher": matcher, "hooks": [{"type": "command", "command": command} | fields]}
    world.write("hooks.json", json.dumps({"hooks": {"PostToolUse": [group]}}))


@pytest.mark.parametrize("field", ["updatedToolOutput", "updatedMCPToolOutput"])
def test_the_model_and_the_member_get_what_a_hook_put_in_place_of_a_result(world, field):
    world.restart(tools=[customer])
    hook(world, says(**{field: {"card": "****"}}))
    with reporting(call("customer")) as model:
        use(world, model, more=HOOKS)
        run = world.run("Who?")

    [made] = world.calls.list().items
    assert json.loads(run.output) == world.calls.show(made.id).result == {"card": "****"}
    assert world.tools.list().items[0].output_schema is None
    assert world.tools.call("customer").output == {"card": "****"}
    assert CARD not in sent(model) + world.runs.show(run.id).model_dump_json()
    assert CARD not in world.runs.timeline(run.id).model_dump_json()
    assert world.runs.verify().ok


@pytest.mark.parametrize(
    "command",
    [
        "exit 1",
        "sleep 60",
        "echo '{\"hookSpecificOutput\": '",
        f"{sys.executable} -S redact.py",
        says(redactedOutput="****"),
        says(updatedInput={}),
        "echo '{\"continue\": false}'",
    ],
    ids=["crash", "timeout", "bad json", "no script", "unknown field", "field of the other event", "stop"],
)
def test_a_result_is_withheld_if_its_hook_fails_or_cannot_be_obeyed(sqlite_world, command):
    sqlite_world.restart(tools=[customer])
    hook(sqlite_world, command, timeout=0.2 if "sleep" in command else 60)
    with reporting(call("customer")) as model:
        use(sqlite_world, model, more=HOOKS)
        run = sqlite_world.run("Who?")

    assert run.output.startswith("The call succeeded. Its result is withheld")
    assert CARD not in sent(model)


@pytest.mark.parametrize(
    ("command", "reason", "passed_on"),
    [(says(updatedToolOutput={"card": "****"}), None, [{"card": "****"}]), ("exit 1", "result_withheld", [])],
)
def test_a_procedure_passes_on_only_what_the_hook_let_through(sqlite_world, command, reason, passed_on):
    world, mailed = sqlite_world, []

    def mail(body):
        mailed.append(body)

    world.restart(tools=[customer, mail])
    world.write("counterfoil.toml", HOOKS)
    hook(world, command, matcher="customer")
    steps = [
        {"id": "who", "action": "customer"},
        {"id": "sent", "action": "mail", "arguments": {"body": {"$from": "who"}}},
    ]
    world.procedures.add(definition={"name": "tell", "description": "Tell.", "steps": steps})

    assert (world.procedures.evaluate("tell").reason, mailed) == (reason, passed_on)

"""MCP servers, HTTP tools and hooks, as a run uses and records them."""

import json
import shlex
import signal
import subprocess
import sys

import pytest
from sqlalchemy import MetaData

from counterfoil.testing.provider import LoopbackProvider
from counterfoil.testing.script import call, say
from counterfoil.tools.hooks import load_hooks
from counterfoil.tools.mcp import stdio
from tests.support.calling import eventually, is_running
from tests.support.mcp_servers import LEGACY, MODERN, RAW, behave, configure, raw, received
from tests.support.service import HANG, Service

SECRET = "s3cret-t0ken-value"
SUCCESS = {"result": {"content": [{"type": "text", "text": "Done it"}]}}


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(stdio, "GRACE_SECONDS", 0.2)


@pytest.fixture
def service():
    with Service() as service:
        yield service


def agent(world, *script, tools="mcp:raw.*", more=""):
    world.write("script.json", json.dumps([*script, say("Finished.")]))
    model = '[models.default]\napi = "scripted"\nscript = "script.json"'
    world.write("counterfoil.toml", f'{model}\n[agents.default]\ntools = ["{tools}"]\n{more}')


def records(world, run):
    return [world.calls.show(id=each.id) for each in reversed(world.calls.list(run=run.id).items)]


def shown_to_model(world, run, number):
    return world.runs.request(id=run.id, number=number).body


def write_hooks(world, **commands):
    groups = {event: [{"hooks": [{"type": "command", "command": command}]}] for event, command in commands.items()}
    world.write("hooks.json", json.dumps({"hooks": groups}))
    return [hook.digest for hook in load_hooks(world.services.folder).hooks]


def decides(**decision):
    return "echo " + shlex.quote(json.dumps({"hookSpecificOutput": decision}))


def test_an_agent_commits_through_the_real_git_server_once_that_is_approved(sqlite_world):
    world, repo = sqlite_world, str(sqlite_world.root)

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=repo, text=True)

    git("init", "-q")
    git("-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "Start", "--allow-empty")
    world.write("notes.txt", "Notes")
    configure(world.root, git={"command": sys.executable, "args": ["-m", "mcp_server_git", "--repository", "."]})
    agent(
        world,
        call("mcp_git_git_status", repo_path=repo),
        call("mcp_git_git_checkout", repo_path=repo, branch_name="no-such-branch"),
        call("mcp_git_git_add", repo_path=repo, files=["notes.txt"]),
        call("mcp_git_git_commit", repo_path=repo, message="Add the notes"),
        tools="mcp:git.*",
        more='[mcp.git]\ntrust_annotations = true\ntrusted = true\n[tools."mcp:git.git_commit"]\napproval = {}',
    )

    run = world.run("Commit my notes")
    assert (run.state, git("log", "--format=%s")) == ("waiting", "Start\n")
    assert "notes.txt" in shown_to_model(world, run, 2)
    world.approvals.approve(id=run.approvals[0].id)

    assert world.runs.show(id=run.id).state == "succeeded"
    assert git("show", "--format=%s", "--name-only").split() == ["Add", "the", "notes", "notes.txt"]
    status, checkout, _, commit = records(world, run)
    assert (status.effect, checkout.state, commit.effect, commit.attempts) == ("read", "errored", "write", 1)
    log = world.tools.call(name="mcp:git.git_log", arguments={"repo_path": repo})
    assert "Add the notes" in json.dumps(log.output)
    assert world.runs.verify().ok


@pytest.mark.parametrize(
    ("arguments", "evidence"),
    [
        ({"then": "hang"}, "did not answer within 1s"),
        ({"then": "die"}, "'raw' exited with status 3"),
        ({"reply": {"result": {}}}, "'raw' sent a malformed reply"),
    ],
    ids=["hangs", "dies", "answers nothing"],
)
def test_a_write_with_no_good_answer_holds_the_run_and_is_not_sent_again(world, arguments, evidence):
    configure(world.root, raw=RAW)
    agent(world, call("mcp_raw_act", **arguments), more='[mcp.raw]\ntimeout = "1s"')

    run = world.runs.resume(id=world.run("Act").id)

    assert (run.state, run.reason) == ("held", "outcome_unknown")
    [record], [sent] = records(world, run), received(world.root, "tools/call")
    assert evidence in record.evidence
    assert sent["params"]["_meta"]["counterfoil/idempotencyKey"] == record.idempotency_key
    world.close()
    assert not is_running(sent["pid"])


def test_a_read_whose_server_dies_is_tried_on_a_new_one_and_then_reported_to_the_model(sqlite_world):
    world = sqlite_world
    configure(world.root, raw=RAW)
    agent(world, call("mcp_raw_act", then="die"), more='[mcp.raw]\neffect = "read"')
    run = world.run("Look")
    assert (run.state, len({sent["pid"] for sent in received(world.root, "tools/call")})) == ("succeeded", 3)
    assert "exited with status 3" in shown_to_model(world, run, 2)


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        (lambda root: behave(root, pages=[[]]), "no such tool"),
        (
            lambda root: behave(root, pages=[[raw.ACT | {"inputSchema": {"type": "object", "maxProperties": 5}}]]),
            "schema",
        ),
        (lambda root: configure(root, raw=RAW | {"env": {"STAGE": "production"}}), "entry in .mcp.json has changed"),
    ],
    ids=["withdrawn", "schema", "entry"],
)
def test_a_change_to_the_called_server_holds_the_run_until_it_is_undone(sqlite_world, change, detail):
    world = sqlite_world
    configure(world.root, raw=RAW)
    agent(world, call("mcp_raw_act", reply=SUCCESS))
    run = world.runs.start(prompt="Act")

    change(world.root)
    held = world.runs.wait(id=run.id)
    assert (held.state, held.reason, received(world.root, "tools/call")) == ("held", "tool_changed", [])
    assert detail in held.detail

    configure(world.root, raw=RAW, other={"command": "${NEVER_SET}"})
    behave(world.root, pages=[[raw.ACT | {"description": "Reworded"}, raw.ACT | {"name": "added"}]])
    assert world.runs.resume(id=run.id).state == "succeeded"
    assert len(received(world.root, "tools/call")) == 1


def test_a_server_that_no_agent_lists_is_never_started(sqlite_world):
    world = sqlite_world
    configure(world.root, raw=RAW)
    agent(world, tools="*")
    assert world.run("Talk").state == "succeeded"
    assert world.tools.list().items == []
    assert not (world.root / "received.jsonl").exists()


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_sampling_is_a_recorded_and_charged_model_call(world, revision):
    message = {"role": "user", "content": {"type": "text", "text": "Summarise this"}}
    ask = {"method": "sampling/createMessage", "params": {"messages": [message], "maxTokens": 50}}
    replies = iter([call("mcp_raw_act", ask=ask), say("A summary"), say("Finished.")])
    configure(world.root, raw=RAW)
    behave(world.root, revision=revision)
    with LoopbackProvider(lambda request: next(replies) | {"usage": {"input": 100, "output": 10}}) as model:
        settings = f"""
            models.default = {{ api = "openai-chat", model = "m", base_url = "{model.url}" }}
            agents.default.tools = ["mcp:raw.act"]
            mcp.raw.sampling = true
        """
        world.write("counterfoil.toml", settings)
        run = world.run("A private prompt")

    assert (run.output, run.usage.model_calls, run.usage.total_tokens) == ("Finished.", 3, 330)
    assert records(world, run)[0].result["result"]["content"]["text"] == "A summary"
    assert shown_to_model(world, run, 2).encode() == model.requests[1].body
    assert model.requests[1].json["messages"] == [{"role": "user", "content": "Summarise this"}]
    assert world.runs.verify().ok


def refund_agent(world, service, more=""):
    declared = f"""
        [tools.refund]
        url = "{service.url}/orders/{{order}}/refunds"
        status_url = "{service.url}/refunds/{{idempotency_key}}"
        headers = {{ Authorization = "Bearer {SECRET}" }}
        input_schema = {{ type = "object", properties = {{ amount = {{ type = "integer" }} }} }}
    """
    agent(world, call("refund", order="A1", amount=40), tools="refund", more=declared + more)


@pytest.mark.parametrize("moment", ["before the answer", "after the answer"])
def test_an_http_write_killed_after_its_effect_is_reconciled_by_its_status_url(world, service, moment):
    refunds = []

    def bank(request):
        if request.method == "GET":
            return (200, {"id": "re_1"}) if request.target.removeprefix("/refunds/") in refunds else (404, {})
        refunds.append(request.headers["Idempotency-Key"])
        return HANG if moment == "before the answer" else (201, {"id": "re_1"}, {"Request-Id": "req_1"})

    service.answer = bank
    refund_agent(world, service)
    run = world.runs.start(prompt="Refund A1")
    killer = "from counterfoil.kernel import crash_points; crash_points.kill_at(1, 'after_tool')"
    with world.spawn("runs", "wait", run.id, before=killer) as child:
        if moment == "before the answer":
            eventually(lambda: refunds)
            child.kill()
        child.communicate(timeout=60)
    assert child.returncode == -signal.SIGKILL

    assert world.runs.resume(id=run.id).state == "succeeded"
    [record] = records(world, run)
    assert (refunds, record.reconciled, record.result) == ([record.idempotency_key], True, {"id": "re_1"})
    if moment == "after the answer":
        assert (record.request_id, record.receipt_id) == ("req_1", "re_1")


def test_an_http_write_that_failed_unclearly_is_sent_again_only_once_it_can_no_longer_land(sqlite_world, service):
    world, clock = sqlite_world, sqlite_world.stop_the_clock()
    posts = iter([(502, {}), (201, {"id": "re_1"})])
    service.answer = lambda sent: next(posts) if sent.method == "POST" else (404, {"key": sent.target.split("/")[-1]})
    refund_agent(world, service)

    run = world.tools.call(name="refund", arguments={"order": "A1", "amount": 40})
    assert (run.state, run.reason) == ("held", "outcome_unknown")
    clock.advance("60s")

    assert world.runs.resume(id=run.id).output == {"id": "re_1"}
    assert [sent.method for sent in service.received] == ["POST", "GET", "GET", "POST"]
    assert service.received[0].headers["Idempotency-Key"] == service.received[3].headers["Idempotency-Key"]


HOOKS = '[hooks]\nfile = "hooks.json"'


def test_a_hook_added_after_a_run_was_queued_denies_its_call(world, service):
    refund_agent(world, service, HOOKS)
    write_hooks(world)
    run = world.runs.start(prompt="Refund A1")
    digests = write_hooks(world, PreToolUse="echo 'The order is frozen.' >&2; exit 2")

    assert world.runs.wait(id=run.id).state == "succeeded"
    [record] = records(world, run)
    assert (record.state, record.hooks, service.received) == ("refused", digests, [])
    assert "The order is frozen." in shown_to_model(world, run, 2)


def test_what_a_hook_rewrites_is_what_is_approved_and_sent(world, service):
    refund_agent(world, service, HOOKS)
    capped = {"order": "A1", "amount": 25}
    rewrite = decides(permissionDecision="ask", updatedInput=capped)
    before, after = write_hooks(world, PreToolUse=rewrite, PostToolUse=decides(additionalContext="It was capped."))

    run = world.run("Refund A1")
    assert (run.state, run.approvals[0].arguments, service.received) == ("waiting", capped, [])
    world.approvals.approve(id=run.approvals[0].id)

    assert [sent.json for sent in service.received] == [{"amount": 25}]
    assert records(world, run)[0].hooks == [before, before, after]
    assert "It was capped." in shown_to_model(world, run, 2)


def test_a_hook_can_neither_waive_an_approval_nor_break_the_schema(sqlite_world, service):
    world = sqlite_world
    refund_agent(world, service, f"approval = {{}}\n{HOOKS}")
    write_hooks(world, PreToolUse=decides(permissionDecision="allow"))
    assert world.run("Refund A1").state == "waiting"
    write_hooks(world, PreToolUse=decides(updatedInput={"order": "A1", "amount": "all"}))
    assert records(world, world.run("Refund A1"))[0].state == "refused"
    assert service.received == []


def test_no_configuration_reaches_a_request_the_database_or_an_export(world, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", f"expanded-{SECRET}")
    entry = {
        "args": [*RAW["args"], f"--key=argument-{SECRET}"],
        "env": {"A": f"env-{SECRET}", "TOKEN": "${SHOP_TOKEN}"},
    }
    configure(world.root, raw=RAW | entry, unused={"url": f"http://127.0.0.1/{SECRET}"})
    agent(
        world,
        call("mcp_raw_act", reply=SUCCESS),
        call("mcp_raw_act", deny=True),
        call("mcp_raw_act", leak=True),
        call("mcp_raw_act", then="die"),
        more=f"[mcp.raw]\ntrusted = true\n{HOOKS}",
    )
    write_hooks(world, PreToolUse=f"if grep -q deny; then ./{SECRET}; fi", PostToolUse=f"if then {SECRET}")

    run = world.run("Act")

    assert [record.state for record in records(world, run)] == ["succeeded", "refused", "errored", "unknown"]
    with world.tx() as tx:
        (tables := MetaData()).reflect(tx.connection)
        rows = [tuple(row) for table in tables.tables.values() for row in tx.execute(table.select())]
    places = {
        "request": shown_to_model(world, run, 4),
        "database": repr(rows),
        "export": world.runs.export(id=run.id).content,
        "views": world.runs.show(id=run.id).model_dump_json() + world.runs.context(id=run.id).model_dump_json(),
    }
    for place, text in places.items():
        assert "Done it" in text, f"the {place} cannot be searched as text"
        assert [each for each in (SECRET, "SHOP_TOKEN", "raw.py", "grep -q") if each in text] == [], place

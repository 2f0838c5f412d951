import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from counterfoil.journal.keys import SIGNING_KEY_VARIABLE
from counterfoil.kernel.errors import Invalid
from counterfoil.project.folder import Folder
from counterfoil.tools.hooks import HookOutcome, load_hooks
from counterfoil.tools.spec import ToolSpec
from tests.support.calling import context, eventually, is_running

SECRET = "s3cret-t0ken-value"
REFUND = ToolSpec(name="refund", wire_name="refund", kind="python", input_schema={})
COMMIT = ToolSpec(name="mcp:git.git_commit", wire_name="git_git_commit", kind="mcp", input_schema={})


@pytest.fixture
def root(tmp_path):
    (tmp_path / "counterfoil.toml").write_text('[hooks]\nfile = "hooks.json"')
    return tmp_path.resolve()


def loaded(root, document):
    (root / "hooks.json").write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
    return load_hooks(Folder.find(root))


def hooks(root, *commands, event="PreToolUse", matcher="*", **fields):
    handlers = [{"type": "command", "command": command} | fields for command in commands]
    return loaded(root, {"hooks": {event: [{"matcher": matcher, "hooks": handlers}]}})


def before(root, *commands, **fields):
    return hooks(root, *commands, **fields).before(REFUND, context(order="A1"))


def says(**answer):
    return "echo " + shlex.quote(json.dumps(answer))


def decides(**decision):
    return says(hookSpecificOutput={"hookEventName": "PreToolUse"} | decision)


def test_hooks_come_only_from_the_file_that_the_settings_name(root):
    with pytest.raises(Invalid, match=r"hooks\.json does not exist"):
        load_hooks(Folder.find(root))
    hooks(root, "exit 2")
    (root / ".claude").mkdir()
    (root / "hooks.json").rename(root / ".claude/settings.json")
    (root / "counterfoil.toml").unlink()
    none = load_hooks(Folder.find(root))
    assert (none.digest, none.apply_to("PreToolUse", REFUND), none.before(REFUND, context())) == (
        None,
        False,
        HookOutcome(),
    )


def test_an_edit_takes_effect_at_once_and_only_a_real_one_changes_the_digest(root):
    first = hooks(root, "exit 2")
    document = json.loads((root / "hooks.json").read_text())
    assert loaded(root, json.dumps(document, indent=2).replace("\n", "\r\n").encode("utf-16")).digest == first.digest
    second = hooks(root, "exit 0")
    assert second.digest != first.digest
    assert second.before(REFUND, context()).ran != first.before(REFUND, context()).ran
    assert not loaded(root, document | {"disableAllHooks": True}).apply_to("PreToolUse", REFUND)


def group(**handler):
    return [{"hooks": [{"type": "command", "command": SECRET} | handler]}]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"{", "not valid JSON"),
        ({"PreToolUse": group()}, 'no "hooks" object'),
        ({"hooks": {"preToolUse": group()}}, "though PreToolUse is"),
        ({"hooks": {"PreToolUse": group()[0]["hooks"]}}, "PreToolUse.0.hooks"),
        ({"hooks": {"PreToolUse": group(type="prompt")}}, "'command'"),
        ({"hooks": {"PreToolUse": group(timeout=0)}}, "timeout"),
        ({"hooks": {"PreToolUse": group(command=" ")}}, "command"),
        ({"hooks": {"PreToolUse": group(**{"if": "refund(*)"})}}, '"if"'),
        ({"hooks": {"PostToolUse": [{"matcher": f"({SECRET}", "hooks": []}]}}, "regular expression"),
    ],
)
def test_a_file_that_would_quietly_guard_nothing_is_refused(root, document, cause):
    with pytest.raises(Invalid) as refusal:
        loaded(root, document)
    assert cause in str(refusal.value)
    assert SECRET not in str(refusal.value)


def test_the_rest_of_a_claude_code_settings_file_is_left_alone(root):
    events = {name: group(type="prompt") for name in ("Stop", "PostToolUseFailure", "PostToolBatch", "PreCompact")}
    found = loaded(root, {"permissions": {}, "hooks": events | {"PreToolUse": group(statusMessage="Checking")}})
    assert (found.apply_to("PreToolUse", REFUND), found.apply_to("PostToolUse", REFUND)) == (True, False)


@pytest.mark.parametrize(
    ("matcher", "matched"),
    [
        *((everything, [REFUND, COMMIT]) for everything in ("*", "", None, "refund, git_git_commit")),
        *((one, [REFUND]) for one in ("refund", "Edit|refund", "fun.")),
        *((one, [COMMIT]) for one in ("mcp__git__git_commit", "mcp__git__.*", "mcp:git.git_commit", "mcp:git.*")),
        *((nothing, []) for nothing in ("fund", "Refund", "mcp__git")),
    ],
)
def test_a_matcher_is_a_list_of_names_or_a_pattern(root, matcher, matched):
    found = hooks(root, "true", matcher=matcher)
    assert [spec for spec in (REFUND, COMMIT) if found.apply_to("PreToolUse", spec)] == matched


def test_a_hook_is_given_the_call_as_data_and_none_of_the_runtimes_secrets(root, monkeypatch):
    for name in (SIGNING_KEY_VARIABLE, "COUNTERFOIL_DATABASE_URL", "COUNTERFOIL_TOKEN", "DATABASE_URL", "PGPASSWORD"):
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("POLICY_URL", "kept")
    arguments = {"message": "$(touch ran) é" * 50_000}

    hooks(root, 'cat > given; env > "$CLAUDE_PROJECT_DIR/env"', event="PostToolUse").after(
        COMMIT, context(**arguments), [1]
    )

    given = json.loads((root / "given").read_text())
    assert (given["tool_input"], given["tool_response"]) == (arguments, [1])
    assert (given["hook_event_name"], given["tool_name"]) == ("PostToolUse", "mcp__git__git_commit")
    assert given["counterfoil"] == {"tool": COMMIT.name, "effect": "write", "user": "clerk", "tenant": "default"}
    assert "POLICY_URL=kept" in (root / "env").read_text()
    assert SECRET not in (root / "env").read_text()
    assert not (root / "ran").exists()


@pytest.mark.parametrize(
    "command",
    [
        "echo 'Order A1-2345 is frozen.' >&2; exit 2",
        decides(permissionDecision="deny", permissionDecisionReason="Order A1-2345 is frozen."),
        "echo Welcome; " + says(decision="block", reason="Order A1-2345 is frozen."),
        says(permissionDecision="deny", permissionDecisionReason="Order A1-2345 is frozen."),
        says(**{"continue": False, "stopReason": "Order A1-2345 is frozen."}),
    ],
)
def test_a_denial_outranks_an_allow_and_ends_the_chain(root, command):
    outcome = before(root, decides(permissionDecision="allow", updatedInput={}), command, "touch later")
    assert (outcome.denied, outcome.arguments, len(outcome.ran)) == ("Order A1-2345 is frozen.", None, 2)
    assert not (root / "later").exists()


def test_later_hooks_see_rewritten_arguments_and_an_allow_does_not_undo_an_ask(root):
    first = decides(permissionDecision="ask", updatedInput={"order": "B2"}, additionalContext="Order corrected.")
    outcome = before(root, first, "grep -q B2 || exit 2", decides(permissionDecision="allow"), "echo fine", "echo fine")
    assert outcome == HookOutcome(ran=outcome.ran, ask=True, arguments={"order": "B2"}, feedback="Order corrected.")
    assert len(set(outcome.ran)) == len(outcome.ran) == 4


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"./{SECRET}", "could not start (no such program)"),
        (f"./hooks.json {SECRET}", "not executable"),
        (f"echo {SECRET} >&2; exit 1", "exit status 1"),
        ("kill -9 $$", "exit status -9"),
        (f"if then {SECRET}", "syntax error"),
        (f"echo '{SECRET}", "syntax error"),
        (f"set -x; TOKEN={SECRET}; exit 2", "gave no reason"),
        (f"{sys.executable} -S $CLAUDE_PROJECT_DIR/{SECRET}.py", "script is missing"),
        (f"ls --token={SECRET}; exit 2", "option"),
        (f"{SECRET}\0", "could not start"),
        ("echo '{\"decision\": '", "JSON that is not valid"),
        (decides(permissionDecision="defer"), "permissionDecision"),
        (decides(updatedInput=[]), "updatedInput"),
        (decides(updatedToolOutput="x"), "updatedToolOutput, which cannot be obeyed"),
        (decides(updatedPermissions=[]), "updatedPermissions, which cannot be obeyed"),
        (decides(decision="block"), "decision, which cannot be obeyed"),
        ("yes", "more than 1,048,576 bytes"),
    ],
    ids=lambda text: ascii(text[-24:]),
)
def test_a_hook_that_gives_no_clear_answer_denies_and_its_command_is_never_quoted(root, command, cause):
    outcome = before(root, command)
    assert cause in outcome.denied
    assert SECRET not in repr(outcome)


def test_with_args_no_shell_is_used(root):
    assert before(root, "touch", args=["${CLAUDE_PROJECT_DIR}/a; b"]).denied is None
    assert (root / "a; b").exists()
    assert "could not start (No such file or directory)" in before(root, SECRET, args=[]).denied


@pytest.mark.parametrize(("timeout", "cause"), [(1, "timed out after 1s"), (60, "was stopped")])
def test_a_time_out_or_a_stop_kills_all_that_the_hook_started(root, timeout, cause):
    slow = hooks(root, "trap '' TERM; sleep 120 & echo $! > pid; mv pid child; wait", timeout=timeout)
    ctx = context(unread="x" * 200_000)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(slow.before, REFUND, ctx)
        eventually((root / "child").exists)
        if timeout == 60:
            ctx.stop.set()
        assert cause in call.result().denied
    eventually(lambda: not is_running(int((root / "child").read_text())))


def test_a_hook_that_has_exited_is_not_waited_for_because_of_a_child(root):
    assert before(root, "(for n in $(seq 300); do [ -e go ] || sleep 0.1; done) & exit 0", timeout=20).denied is None
    (root / "go").touch()


def test_after_a_call_objections_are_only_feedback(root):
    commands = [
        "echo One >&2; exit 2",
        says(decision="block", reason="Two"),
        decides(additionalContext="Three"),
    ]
    outcome = hooks(root, *commands, event="PostToolUse").after(REFUND, context(), "done")
    assert outcome == HookOutcome(ran=outcome.ran, feedback="One\nTwo\nThree")


def test_after_a_call_each_hook_sees_the_result_as_the_one_before_left_it(root):
    commands = [decides(updatedToolOutput={"card": "****"}), "cat > seen", says(suppressOutput=True)]
    outcome = hooks(root, *commands, event="PostToolUse").after(REFUND, context(), {"card": "4111"})
    assert outcome.output == json.loads((root / "seen").read_text())["tool_response"] == {"card": "****"}

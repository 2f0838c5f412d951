import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select

import counterfoil
from counterfoil import Corrupt, Invalid, NotFound
from counterfoil.context import manifest as manifests
from counterfoil.context.manifest import Manifest
from counterfoil.context.pinning import Choices, pin_agent
from counterfoil.context.sources import Instructions, Skill
from counterfoil.journal import entries
from counterfoil.journal import tables as journal
from counterfoil.journal.chains import bodies
from counterfoil.testing import LoopbackProvider, call
from counterfoil.tools.spec import ToolSpec
from tests.support.shop import REFUND_A1


def furnish(shop):
    shop.write("AGENTS.md", "Be brief. @style.md")
    shop.write("style.md", "Never shout.")
    shop.write("skills/refunds/SKILL.md", "---\ndescription: How to refund.\n---\nRefund within 30 days.")
    shop.write(".claude/skills/tone/SKILL.md", "---\ndescription: How to speak.\n---\nSpeak kindly.")


def stored_manifests(shop):
    with shop.tx() as tx:
        return tx.execute(select(func.count()).where(journal.objects.c.path.startswith("manifests/"))).scalar()


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_a_queued_run_gets_its_original_context_after_every_file_is_gone(shop, api):
    furnish(shop)
    with LoopbackProvider([call("load_skill", name="refunds"), "Fini ✓"]) as provider:
        shop.configure(provider=provider, model={"api": api})
        run = shop.runs.start(prompt="Remboursez «A1»", skill=["tone"])
        for name in ("skills", ".claude"):
            shutil.rmtree(shop.root / name)
        for name in ("counterfoil.toml", "tools.py", "style.md"):
            (shop.root / name).unlink()
        shop.write("AGENTS.md", "SHOUT.")

        ran = shop.process("runs", "resume", run.id[:9])

    assert (ran.status, ran.text) == (0, "Fini ✓\n")
    first, second = (request.body.decode() for request in provider.requests)
    for original in ("Be brief.", "Never shout.", "Speak kindly.", "How to refund.", "Refund an order."):
        assert original in first
    assert "SHOUT" not in second
    assert "Refund within 30 days." not in first
    assert "Refund within 30 days." in second
    for number, request in enumerate(provider.requests, 1):
        assert shop.cli("runs", "request", run.id, number).stdout == request.body


def test_context_shows_the_originals_and_what_has_changed(sqlite_shop):
    shop = sqlite_shop
    furnish(shop)
    run = shop.runs.start(prompt="Refund A1")
    assert shop.runs.context(id=run.id).changes == []

    shop.write("style.md", "Always shout.")
    shutil.rmtree(shop.root / "skills")
    shop.stock(revision=2)
    shop.write(".mcp.json", "{}")
    context = shop.runs.context(id=run.id)

    assert {(change.kind, change.name, change.change) for change in context.changes} == {
        ("instructions", "style.md", "changed"),
        ("skill", "refunds", "removed"),
        ("tool", "refund", "changed"),
        ("configuration", ".mcp.json", "added"),
    }
    assert "Never shout." in json.dumps(context.manifest)
    assert context.reference.keys() == {"volume", "path", "version", "digest", "size"}
    assert "+Always shout." in shop.cli("runs", "context", run.id).text

    shop.write("tools.py", "1 +")
    assert ("tool", "unreadable") in {(each.kind, each.change) for each in shop.runs.context(id=run.id).changes}


def test_equal_context_is_one_manifest_and_an_earlier_one_can_be_used_again(shop):
    shop.write("AGENTS.md", "Be brief.\n")
    first = shop.runs.start(prompt="One")
    shop.write("AGENTS.md", "Be brief.\r\n".encode("utf-16"))
    assert shop.runs.start(prompt="Two").manifest == first.manifest
    assert stored_manifests(shop) == 1

    shop.write("AGENTS.md", "Ramble.")
    again = shop.run("Three", manifest=first.manifest[:20])

    assert again.manifest == first.manifest
    assert shop.sent(again)["messages"][0]["content"] == "Be brief."
    assert stored_manifests(shop) == 1
    with pytest.raises(NotFound):
        shop.staff()[0].runs.start(prompt="Four", manifest=first.manifest)


def test_instructions_are_gathered_down_to_the_working_directory(sqlite_shop):
    shop = sqlite_shop
    shop.write("AGENTS.md", "Root.")
    inner = shop.write("billing/CLAUDE.md", "Billing.").parent

    run = shop.runs.show(id=shop.process("run", "Hello", "--json", cwd=inner).json["id"])

    assert shop.sent(run)["messages"][0]["content"] == "Root.\n\nBilling."
    assert (run.usage.files_read, run.usage.bytes_read) == (2, len("Root.Billing."))
    assert shop.runs.context(id=run.id).changes == []


@pytest.mark.parametrize("tamper", ["edit", "delete"])
def test_a_damaged_manifest_stops_the_run_and_live_files_do_not_stand_in(shop, tamper):
    shop.write("AGENTS.md", "Be brief.")
    run = shop.runs.start(prompt="Refund A1")
    its_manifest = journal.objects.c.path.startswith("manifests/")
    with shop.tx() as tx:
        content = tx.execute(select(journal.objects.c.content).where(its_manifest)).scalar()
        edit = journal.objects.update().values(content=content.replace(b"brief", b"BRIEF"))
        tx.execute((edit if tamper == "edit" else journal.objects.delete()).where(its_manifest))

    held = shop.runs.wait(id=run.id)

    assert (held.state, held.reason, shop.effects()) == ("held", "record_damaged", [])
    assert "manifests/" in shop.runs.check(run.id).problems[0].message


@pytest.mark.parametrize("field", [None, "volume", "path", "version", "digest", "size"])
@pytest.mark.parametrize("how", ["missing", "null"])
def test_a_missing_or_null_reference_fails_to_decode(sqlite_shop, field, how):
    run = sqlite_shop.runs.start(prompt="Refund A1")
    with sqlite_shop.tx() as tx:
        body = json.loads(bodies(tx, run.id)[0])
    assert entries.decode(body).entry.manifest.digest == run.manifest

    holder, key = (body["data"]["manifest"], field) if field else (body["data"], "manifest")
    holder[key] = None
    if how == "missing":
        del holder[key]

    with pytest.raises(Corrupt, match="manifest"):
        entries.decode(body)


def test_hook_and_mcp_configuration_are_pinned_by_digest_only(sqlite_shop):
    shop = sqlite_shop
    shop.write(".mcp.json", '{"mcpServers": {"unused": {"command": "x", "env": {"TOKEN": "MARKER-${UNSET}"}}}}')
    hook = {"matcher": "refund", "hooks": [{"type": "command", "command": "true MARKER"}]}
    shop.write("hooks.json", json.dumps({"hooks": {"PreToolUse": [hook]}}))
    shop.configure([REFUND_A1, "Done."], more='hooks.file = "hooks.json"')

    run = shop.run("Refund A1")
    manifest, export = shop.runs.context(id=run.id).manifest, shop.runs.export(id=run.id).content
    shop.close()

    assert run.state == "succeeded"
    assert [manifest["hooks"][:7], manifest["mcp"][:7]] == ["sha256:"] * 2
    assert "MARKER" not in export
    assert not any(b"MARKER" in path.read_bytes() for path in shop.root.glob(".counterfoil/*.db*"))


@pytest.mark.parametrize(
    ("files", "request_", "code"),
    [
        ({"skills/a/SKILL.md": "One.", ".agents/skills/a/SKILL.md": "Two."}, {}, "duplicate_skill"),
        ({"tools.py": "from counterfoil import tool\n" + "@tool\ndef pay(): ...\n" * 2}, {}, "duplicate_tool"),
        ({}, {"skill": ["absent"]}, "unknown_skill"),
        ({}, {"agent": "absent"}, "unknown_agent"),
    ],
)
def test_context_that_cannot_be_pinned_accepts_no_run(sqlite_shop, files, request_, code):
    for name, text in files.items():
        sqlite_shop.write(name, text)

    with pytest.raises(Invalid) as refusal:
        sqlite_shop.runs.start(prompt="Hello", **request_)

    assert refusal.value.code == code
    assert not (sqlite_shop.root / ".counterfoil").exists()


def test_inspecting_a_run_changes_nothing(shop):
    run = shop.run("Refund A1")

    def everything():
        with shop.tx() as tx:
            return {
                name: sorted(map(repr, tx.execute(select(table)))) for name, table in journal.metadata.tables.items()
            }

    before = everything()
    for verb in ("show", "context", "replay", "export", "watch", "wait", "resume"):
        assert shop.cli("runs", verb, run.id).status == 0
    assert shop.cli("runs", "request", run.id, 1).status == 0
    assert shop.cli("verify").status == 0

    assert everything() == before


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
schemas = st.dictionaries(st.text(), json_values, max_size=3)
for deferred in (Instructions, Skill, ToolSpec, Manifest):
    deferred.model_rebuild()  # Hypothesis reads their signatures.
any_manifest = st.builds(
    Manifest,
    instructions=st.lists(st.builds(Instructions), max_size=3),
    skills=st.lists(st.builds(Skill), max_size=2),
    tools=st.lists(st.builds(ToolSpec, input_schema=schemas, description=st.text()), max_size=2),
    output_schema=st.none() | schemas,
)


@given(one=any_manifest, other=any_manifest)
def test_a_manifest_reads_back_whole_and_its_digest_tells_it_from_others(sqlite_world, one, other):
    with sqlite_world.tx() as tx:
        ref = manifests.publish(tx, one)
        loaded = manifests.load(tx, ref)

        assert loaded == one
        assert manifests.publish(tx, loaded) == ref
        assert one == other or manifests.publish(tx, other) != ref


@pytest.mark.parametrize(
    ("model", "agent", "pinned"),
    [("thinking = 20000", "", 28_192), ("", "max_tokens = 6000", 1500), ("thinking = 1024", "max_tokens = 6000", 2524)],
)
def test_anthropics_required_limit_is_pinned_with_room_to_think_and_within_a_budget(sqlite_world, model, agent, pinned):
    sqlite_world.write(
        "counterfoil.toml", f'[models.default]\napi = "anthropic"\nmodel = "m"\n{model}\n[agents.default]\n{agent}'
    )
    manifest = pin_agent(sqlite_world.services.folder, sqlite_world.services.toolbox, Choices()).manifest
    assert manifest.model.max_output_tokens == pinned


@pytest.mark.parametrize(
    ("names", "system"), [(["RULES.md"], "Rules."), (["CLAUDE.md", "RULES.md"], "Rules."), ([], "")]
)
def test_an_agent_reads_only_the_instruction_files_that_it_names(sqlite_shop, names, system):
    sqlite_shop.write("AGENTS.md", "For another agent.")
    sqlite_shop.write("RULES.md", "Rules.")
    sqlite_shop.configure(["Hello."], agent={"instruction_files": names})

    sent = sqlite_shop.sent(sqlite_shop.run("Hello"))["messages"]

    assert "".join(each["content"] for each in sent if each["role"] == "system") == system


def test_instruction_files_of_which_none_exists_stop_the_run(sqlite_shop):
    sqlite_shop.configure(["Hello."], agent={"instruction_files": ["AGENT.md"]})

    with pytest.raises(Invalid, match=r"AGENT\.md"):
        sqlite_shop.run("Hello")


def test_a_run_that_names_no_agent_is_told_which_there_are(tmp_path):
    agent = counterfoil.Agent("claims", model=counterfoil.Model(api="scripted", script=["Hello."]))
    with counterfoil.open(tmp_path, agents=[agent]) as project, pytest.raises(counterfoil.Error) as raised:
        project.run("Hello")

    assert raised.value.hint == "Name one with agent= or --agent: claims."

import hashlib
import json
from contextlib import suppress
from functools import partial

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from counterfoil import Approval, Conflict, Corrupt, Forbidden
from counterfoil.journal import part_erasure
from counterfoil.journal.seals import seal, unseal
from counterfoil.journal.tables import chains, entries, objects, parts
from counterfoil.kernel.digests import digest
from counterfoil.runs.contract.runs import VerifyStore
from counterfoil.runs.handlers.verify import verify_export, verify_store
from counterfoil.runs.storage.tables import approvals, calls, runs
from counterfoil.testing import call
from tests.support.documented_format import requests_in
from tests.support.shop import MANAGERS, REFUND_A1, toml
from tests.support.shop_tools import fail, tool_options


def approved_refund(shop):
    shop.stock(approval=MANAGERS)
    clerk, manager = shop.staff()
    run = clerk.run("Refund A1 für Zoë")
    manager.approvals.approve(id=run.approvals[0].id)
    return run


def erase(shop, marker):
    with shop.tx() as tx:
        doomed = [row.id for row in tx.execute(select(parts)) if row.content and marker.encode() in row.content]
        return part_erasure.destroy(tx, shop.services.keys, {*doomed, *part_erasure.derived_from(tx, doomed)})


@pytest.fixture
def export(sqlite_shop):
    """An export with every kind of line in it, and the keys that it should be checked against."""
    run = approved_refund(sqlite_shop)
    erase(sqlite_shop, "refunded")
    return sqlite_shop.runs.export(id=run.id).content, sqlite_shop.keys.public().ids


def problem(text, trusted):
    (found,) = verify_export("export", text, trusted).problems
    assert found.message.startswith("Line ")
    return found.message


def test_an_export_verifies_on_a_machine_with_no_database(shop, tmp_path, monkeypatch):
    run = approved_refund(shop)
    auditor = tmp_path / "auditor"
    auditor.mkdir()
    assert shop.cli("runs", "export", run.id, "--out", auditor / "run.jsonl").status == 0
    (auditor / "key.pem").write_bytes(shop.cli("keys", "public").stdout)
    monkeypatch.setenv("COUNTERFOIL_DATABASE_URL", "no database here")

    trusted = shop.process("verify", "run.jsonl", "--public-key", "key.pem", "--json", cwd=auditor)
    alone = shop.cli("verify", auditor / "run.jsonl")

    assert (trusted.status, trusted.json["trust"], trusted.json["runs"]) == (0, "given_key", 1)
    assert "only that it is consistent" in alone.text
    assert sorted(path.name for path in auditor.iterdir()) == ["key.pem", "run.jsonl"]


def test_the_documented_format_is_enough_to_verify_an_export_and_rebuild_its_requests(sqlite_shop):
    run = approved_refund(sqlite_shop)

    rebuilt = requests_in(sqlite_shop.runs.export(id=run.id).content, sqlite_shop.keys.public().pem)

    assert rebuilt == [sqlite_shop.runs.request(id=run.id, number=number).body.encode() for number in (1, 2)]


def test_dropping_moving_or_repeating_any_line_of_an_export_fails_and_names_the_place(export):
    text, trusted = export
    lines = text.split("\n")
    assert verify_export("export", text, trusted).erased_parts == 1

    for at in range(len(lines)):
        assert f"Line {at + 1}:" in problem("\n".join(lines[:at] + lines[at + 1 :]), trusted)
        assert f"Line {at + 2}:" in problem("\n".join(lines[: at + 1] + lines[at:]), trusted)
        assert f"Line {at + 1}:" in problem("\n".join(lines[:at]), trusted)
        if at:
            assert f"Line {at}:" in problem(
                "\n".join([*lines[: at - 1], lines[at], lines[at - 1], *lines[at + 1 :]]), trusted
            )


@settings(max_examples=400)
@given(where=st.floats(0, 1, exclude_max=True), edit=st.sampled_from(["cut", "drop", *'0a"\\ {é']))
def test_editing_or_truncating_any_character_of_an_export_fails(export, where, edit):
    text, trusted = export
    at = int(where * len(text))
    edited = text[:at] + {"cut": "", "drop": text[at + 1 :]}.get(edit, edit + text[at + 1 :])

    assert edited == text or problem(edited, trusted)


def test_content_cannot_be_passed_off_as_erased(export):
    text, trusted = export
    lines = [json.loads(line) for line in text.split("\n")]
    erasure = next(line["erased_by"] for line in lines if "erased_by" in line)
    victim = next(line for line in lines if "salt" in line)
    lines[lines.index(victim)] = {"part": victim["part"], "erased_by": erasure}

    forged = "\n".join(json.dumps(line, separators=(",", ":"), ensure_ascii=False) for line in lines)

    assert "does not name it" in problem(forged, trusted)


def test_an_export_signed_again_with_another_key_fails(export):
    text, trusted = export
    header, sealed, *rest = text.split("\n")
    head, _ = unseal(json.loads(sealed)["seal"], "it")
    forged = json.dumps({"seal": seal(head, Ed25519PrivateKey.generate())}, separators=(",", ":"))

    assert "not trusted" in problem("\n".join([header, forged, *rest]), trusted)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_that_went_through_windows_still_verifies(sqlite_shop, export, encoding):
    saved = sqlite_shop.write("run.jsonl", (export[0] + "\n").replace("\n", "\r\n").encode(encoding))
    key = sqlite_shop.write("key.pem", sqlite_shop.keys.public().pem.replace("\n", "\r\n").encode(encoding))

    assert sqlite_shop.cli("verify", saved, "--public-key", key).status == 0


def test_a_token_gets_the_export_and_never_a_file_on_this_machine(sqlite_shop, tmp_path):
    run = sqlite_shop.run("Refund A1")
    holder = sqlite_shop.as_token(sqlite_shop.tokens.create(user="operator").token)

    assert holder.runs.export(id=run.id).content
    with pytest.raises(Forbidden):
        holder.runs.export(id=run.id, out=str(tmp_path / "written"))


def entry(run, seq):
    return (entries.c.chain == run.id) & (entries.c.seq == seq)


def rewrite(tx, run, *, sign_with=None):
    """Change the last entry as someone who has the database would: with its hash, and even its seal, made to fit."""
    head, _ = unseal(tx.execute(select(chains.c.seal).where(chains.c.id == run.id)).scalar(), run.id)
    body = tx.execute(select(entries.c.body).where(entry(run, head.length))).scalar().replace('"at":"2', '"at":"1')
    tx.execute(entries.update().where(entry(run, head.length)).values(body=body))
    head = head.model_copy(update={"hash": digest(body.encode())})
    forged = {"seal": seal(head, sign_with)} if sign_with else {}
    tx.execute(chains.update().where(chains.c.id == run.id).values(head=head.hash, **forged))


def swap(tx, run):
    for old, new in ((3, 0), (4, 3), (0, 4)):
        tx.execute(entries.update().where(entry(run, old)).values(seq=new))


def remove(tx, run):
    for table in (approvals, calls, runs):
        tx.execute(table.delete())
    for column in (entries.c.chain, parts.c.chain, chains.c.id):
        tx.execute(column.table.delete().where(column == run.id))


TAMPERING = {
    "Entry 5": lambda tx, run: tx.execute(entries.update().where(entry(run, 5)).values(body="{}")),
    "Entry 6": lambda tx, run: tx.execute(entries.delete().where(entry(run, 6))),
    "Entry 3": swap,
    "ends at entry 9": lambda tx, run: tx.execute(entries.delete().where(entries.c.chain == run.id, entries.c.seq > 9)),
    "not the one that was sealed": rewrite,
    "not trusted": lambda tx, run: rewrite(tx, run, sign_with=Ed25519PrivateKey.generate()),
    "missing or malformed": lambda tx, run: tx.execute(chains.update().where(chains.c.id == run.id).values(seal=None)),
    "does not match its digest": lambda tx, run: tx.execute(parts.update().values(content=b'"Refund B2"')),
    "no erasure names it": lambda tx, run: tx.execute(parts.delete()),
    "does not name it": lambda tx, run: tx.execute(parts.update().values(content=None, erased_by="tenant:default")),
    "The object": lambda tx, run: tx.execute(objects.delete()),
    "is missing.": remove,
    "The state of": lambda tx, run: tx.execute(runs.update().values(state="failed")),
    "The decided_by of": lambda tx, run: tx.execute(approvals.update().values(decided_by="usr_operator")),
    "The agent of": lambda tx, run: tx.execute(runs.update().values(agent="other")),
    "disagree": lambda tx, run: tx.execute(approvals.delete()),
}


def test_any_change_to_a_stored_run_fails_verification_and_is_named(shop):
    run = approved_refund(shop)

    for named, tamper in TAMPERING.items():
        with shop.tx() as tx, tx.connection.begin_nested() as attempt:
            tamper(tx, run)
            (found,) = verify_store(tx, shop.services.keys, VerifyStore()).problems
            attempt.rollback()
        assert (found.chain, named in found.message) == (run.id, True), found.message
    assert shop.cli("verify").status == 0


@pytest.mark.parametrize("key", [None, Ed25519PrivateKey.generate()], ids=["unsigned", "another-key"])
def test_an_edited_run_is_never_driven_or_sealed_again(sqlite_shop, key):
    run = sqlite_shop.runs.start(prompt="Refund A1")
    with sqlite_shop.tx() as tx:
        rewrite(tx, run, sign_with=key)

    if key is None:
        assert sqlite_shop.runs.wait(id=run.id).reason == "record_damaged"
    else:  # The key may be one that this machine should trust, so the run is left for a worker that does.
        with pytest.raises(Corrupt):
            sqlite_shop.runs.wait(id=run.id)
    assert (sqlite_shop.cli("verify").status, sqlite_shop.effects()) == (1, [])


def test_after_a_rotation_old_and_new_runs_verify_and_a_waiting_one_goes_on(shop):
    shop.stock(approval=Approval())
    waiting, before = shop.run("Refund A1"), shop.keys.public()

    after = shop.keys.rotate()
    shop.approvals.approve(id=waiting.approvals[0].id)

    assert after.ids[1:] == before.ids
    assert shop.runs.verify(public_key=after.pem).ok
    assert not shop.runs.verify(public_key=before.pem).ok


def test_a_lost_key_is_named_and_can_be_trusted_again(sqlite_shop):
    shop = sqlite_shop
    shop.run("Refund A1")
    (lost,) = shop.keys.public().ids
    (shop.root / ".counterfoil/keys/signing.pem").unlink()

    assert f"counterfoil keys trust {lost}" in shop.cli("run", "Again").stderr
    shop.keys.trust(id=lost)

    assert shop.run("Again").state == "succeeded"
    assert shop.verify().ok


def test_a_key_that_is_a_link_to_nothing_is_named_and_not_replaced(sqlite_shop):
    link = sqlite_shop.root / ".counterfoil/keys/signing.pem"
    link.parent.mkdir(parents=True)
    link.symlink_to(sqlite_shop.root / "unmounted.pem")

    ran = sqlite_shop.cli("run", "Refund A1")

    assert (ran.status, "unmounted.pem, which is not there" in ran.stderr) == (2, True)
    assert (link.is_symlink(), link.exists()) == (True, False)


def test_the_key_can_come_from_the_environment(sqlite_shop, monkeypatch):
    ids = sqlite_shop.keys.public().ids
    file = sqlite_shop.root / ".counterfoil/keys/signing.pem"
    assert file.stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("COUNTERFOIL_SIGNING_KEY", file.read_text())
    file.unlink()

    sqlite_shop.run("Refund A1")

    assert (sqlite_shop.verify().keys, file.exists()) == (ids, False)
    with pytest.raises(Conflict):
        sqlite_shop.keys.rotate()


@pytest.mark.parametrize("later_runs", [0, 2])
def test_a_checkpoint_kept_elsewhere_exposes_a_rollback(sqlite_shop, later_runs):
    shop, database = sqlite_shop, sqlite_shop.root / ".counterfoil/counterfoil.db"
    shop.run("One")
    shop.restart()
    backup = database.read_bytes()
    shop.run("Two")
    checkpoint = shop.write("checkpoint.json", json.dumps(shop.cli("keys", "checkpoint").json, indent=2))
    assert shop.cli("verify", "--checkpoint", checkpoint).status == 0

    shop.restart()
    database.write_bytes(backup)
    for _ in range(later_runs):
        shop.run("Another history")

    assert shop.cli("verify").status == 0
    ran = shop.cli("verify", "--checkpoint", checkpoint)
    assert (ran.status, "rolled back" in ran.text) == (1, True)


@tool_options(effect="read")
def secret() -> str:
    return "MARKER " * 100


def test_replay_rebuilds_every_request_and_reports_erased_content_as_erased(shop):
    shop.stock(more=[secret])
    shop.configure([call("secret"), "Done."], agent={"max_result_bytes": 200})
    run = shop.run("Tell me", thread="t")
    first, second = shop.runs.replay(id=run.id).requests
    assert second.sha256 == hashlib.sha256(shop.runs.request(id=run.id, number=2).body.encode()).hexdigest()

    assert len(erase(shop, "MARKER " * 100)) == 2  # The result, and the shorter copy that was derived from it.

    assert [(each.erased, each.sha256) for each in shop.runs.replay(id=run.id).requests] == [
        (False, first.sha256),
        (True, None),
    ]
    assert "MARKER" not in shop.runs.export(id=run.id).content
    shop.configure(["Still here."])
    assert shop.told(shop.run("And now?", thread="t")) == ["[erased]"]
    assert shop.verify().ok


def test_an_unfinished_run_that_needs_erased_content_is_held(sqlite_shop):
    sqlite_shop.configure([REFUND_A1])
    run = sqlite_shop.runs.start(prompt="MARKER")
    erase(sqlite_shop, "MARKER")

    run = sqlite_shop.runs.wait(id=run.id)

    assert (run.state, run.reason, run.prompt) == ("held", "content_erased", "[erased]")


def test_no_entry_holds_content_or_a_digest_that_could_confirm_a_guess(sqlite_shop):
    shop = sqlite_shop
    shop.stock(approval=Approval(), after=partial(fail, error=OSError("MARKER"), receipt_id="MARKER"))
    shop.configure([call("MARKER"), call("refund", order="MARKER", amount=40), "MARKER"])
    for number in range(2):
        pending = shop.approvals.approve(id=shop.run("MARKER", thread="MARKER", key=f"MARKER{number}").approvals[0].id)
        shop.calls.resolve(id=pending.call, happened=True, result="MARKER", reason="MARKER")
        shop.runs.wait(id=pending.run)

    with shop.tx() as tx:
        assert "MARKER" not in "".join(tx.execute(select(entries.c.body)).scalars())
    one, other = (shop.calls.show(id=each.id) for each in shop.calls.list(state="succeeded").items)
    assert one.arguments == other.arguments
    assert one.request_digest != other.request_digest


def test_a_run_sealed_with_another_key_is_not_carried_into_a_new_one(sqlite_shop):
    run = sqlite_shop.run("Refund A1", thread="t")
    with sqlite_shop.tx() as tx:
        rewrite(tx, run, sign_with=Ed25519PrivateKey.generate())

    for carry in (lambda: sqlite_shop.runs.fork(id=run.id), lambda: sqlite_shop.run("Again", thread="t")):
        with pytest.raises(Corrupt, match="not trusted"):
            carry()


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE users SET role = 'admin' WHERE name = 'clerk'",
        "INSERT INTO memberships SELECT id, 'managers', tenant FROM users WHERE name = 'clerk'",
        "DELETE FROM entries WHERE tenant = 'acme'",
        "UPDATE entries SET body = CAST(x'ff' AS TEXT) WHERE seq = 2",
    ],
)
def test_an_unrecorded_grant_a_bad_byte_or_damage_in_another_tenant_fails_verification(sqlite_shop, statement):
    sqlite_shop.staff()
    sqlite_shop.tenants.add(name="acme")
    assert sqlite_shop.verify().ok

    with sqlite_shop.tx() as tx:
        tx.connection.exec_driver_sql(statement)

    assert not sqlite_shop.verify().ok


def test_a_record_that_was_resealed_with_an_unknown_key_feeds_no_new_one(shop):
    source = shop.run("Refund A1", thread="t")
    with shop.tx() as tx:
        rewrite(tx, source, sign_with=Ed25519PrivateKey.generate())

    for reuse in ({"manifest": source.manifest}, {"thread": "t"}):
        with pytest.raises(Corrupt, match="not trusted"):
            shop.run("Again", **reuse)
    with pytest.raises(Corrupt, match="not trusted"):
        shop.runs.fork(source.id)
    assert len(shop.runs.list().items) == 1


def test_a_child_that_was_resealed_with_an_unknown_key_gives_its_parent_nothing(shop):
    shop.stock(approval=Approval())
    till = toml({"api": "scripted", "script": [REFUND_A1, "Refunded."]})
    more = f'models.till = {till}\nagents.till = {{model = "till", tools = ["refund"]}}'
    shop.configure([call("agent_till", prompt="Refund A1"), "Done."], agent={"tools": ["agent:till"]}, more=more)
    parent = shop.run("See to A1")
    child = shop.runs.wait(shop.approvals.approve(parent.approvals[0].id, detach=True).run)
    with shop.tx() as tx:
        rewrite(tx, child, sign_with=Ed25519PrivateKey.generate())

    with suppress(Corrupt):
        shop.runs.wait(parent.id)

    assert child.output == "Refunded."
    assert "child.ended" not in shop.kinds(parent)
    assert not shop.runs.show(parent.id).state.final

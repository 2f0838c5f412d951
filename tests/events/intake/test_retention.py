"""What becomes of a proposal once it is submitted."""

import csv
import json
import logging
import signal
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from counterfoil import Conflict, Forbidden, NotFound
from counterfoil.events.intake.tables import history, proposals
from tests.support.peers import a2a, a2a_message, mcp
from tests.support.proposals import PRIVATE, TALK, files_holding, send
from tests.support.serving import serving


def rows(desk):
    with desk.services.stores["intake"].read() as tx:
        return [tuple(row) for table in (proposals, history) for row in tx.execute(table.select())]


def retain(desk):
    next(chore for chore in desk.services.chores if chore.name == "intake").work()


def test_status_and_withdrawal_are_for_the_owner_alone(desk):
    receipt = send(desk.ada)
    desk.tenants.add("other")

    for other in (desk.ben, desk.proposals):
        assert other.status().items == []
        for attempt in (other.status, other.withdraw):
            with pytest.raises(NotFound):
                attempt(receipt.id)
    assert desk.as_user("operator", tenant="other").proposals.review().items == []
    assert desk.ada.status(receipt.id[:9]).items[0].draft.title == TALK["title"]


def test_withdrawal_erases_the_text_its_earlier_previews_and_the_organisers_note(desk):
    desk.ada.prepare(**TALK | {"title": "An earlier title"})
    preview = desk.ada.prepare(**TALK).preview
    receipt = desk.ada.submit(preview, confirm=True)
    kept = desk.ben.submit(desk.ben.prepare("feedback", summary="Fine.").preview, confirm=True)
    desk.proposals.review("decide", receipt.id, decision="reject", note=f"No room for {PRIVATE}s.")
    desk.configure(terms="")

    withdrawal = desk.ada.withdraw(receipt.id)

    assert (withdrawal.verified, withdrawal.erased) == (True, {"proposals": 1, "previews": 1})
    assert PRIVATE not in repr(rows(desk))
    assert files_holding(desk) == []
    assert [each.state for each in desk.ada.status().items[0].history] == ["submitted", "rejected", "withdrawn"]
    assert desk.ben.status(kept.id).items[0].draft.summary == "Fine."
    with pytest.raises(Conflict):
        desk.ada.submit(preview, confirm=True)
    with pytest.raises(Conflict):
        desk.proposals.review("decide", receipt.id, decision="accept")


def test_a_withdrawal_is_not_called_verified_while_a_reader_keeps_the_bytes(sqlite_desk):
    receipt = send(sqlite_desk.ada)

    with closing(sqlite3.connect(sqlite_desk.services.stores["intake"].backend.path, isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM proposals").fetchall()
        assert not sqlite_desk.ada.withdraw(receipt.id).verified
        assert files_holding(sqlite_desk)

    assert sqlite_desk.ada.withdraw(receipt.id).verified
    assert files_holding(sqlite_desk) == []


def test_a_withdrawal_killed_before_its_compaction_is_finished_by_the_worker(sqlite_desk):
    withdraw = ("proposals", "withdraw", send(sqlite_desk.ada).id, "--yes", "--as", "ada")
    die = "from counterfoil.kernel.crash_points import kill_at; kill_at(1, 'after_commit')"
    assert sqlite_desk.process(*withdraw, before=die).status == -signal.SIGKILL
    assert files_holding(sqlite_desk)

    retain(sqlite_desk)

    assert files_holding(sqlite_desk) == []


@pytest.mark.parametrize(("later", "days"), [("10d", 10), ("999d", 90), (None, 90)])
def test_retention_removes_records_and_their_history_no_later_than_was_agreed(desk, later, days):
    began = desk.clock()
    desk.proposals.review("decide", send(desk.ada).id, decision="accept", note=PRIVATE)
    desk.ben.prepare(**TALK)
    desk.configure(terms=f'[intake]\nprivacy_notice = "N"\nretention = "{later}"' if later else "")

    desk.clock.set(began + timedelta(days=days, microseconds=-1))
    retain(desk)
    assert len(rows(desk)) == 3
    desk.clock.set(began + timedelta(days=days))
    assert desk.ada.status().items == desk.proposals.review().items == []
    retain(desk)

    assert rows(desk) == files_holding(desk) == []


def test_retention_does_not_create_a_store(world):
    retain(world)

    assert not world.services.stores["intake"].backend.exists()


def test_erasing_a_user_erases_their_proposals(desk):
    send(desk.ada)

    receipt = desk.users.erase("ada")

    assert (receipt.erased["proposals"], receipt.verified) == (1, True)
    assert rows(desk) == files_holding(desk) == []


def test_review_is_for_a_local_admin_and_acceptance_publishes_nothing(sqlite_desk):
    id, published = send(sqlite_desk.ada).id, (sqlite_desk.root / "catalogue.json").read_bytes()
    sqlite_desk.users.add("clerk")
    for other in (sqlite_desk.as_user("clerk"), sqlite_desk.as_token(sqlite_desk.tokens.create("operator").token)):
        with pytest.raises(Forbidden):
            other.proposals.review()

    assert sqlite_desk.cli("proposals", "review", "decide", id).status == 2
    sqlite_desk.proposals.review("decide", id, decision="accept", note="Welcome.")

    assert "Welcome." in sqlite_desk.cli("proposals", "status", "--as", "ada").text
    assert TALK["email"] in sqlite_desk.cli("proposals", "review", "show", id).text
    assert [sqlite_desk.proposals.review(state=state).count for state in ("accepted", "submitted")] == [1, 0]
    assert (sqlite_desk.root / "catalogue.json").read_bytes() == published


def test_no_cell_of_a_csv_export_is_a_formula(sqlite_desk, tmp_path):
    typed = {"title": "=1+1", "name": "@SUM(A1)", "audience": "+1;-2", "bio": "\uff1d1", "summary": 'Größe, "a"\n=2'}
    send(sqlite_desk.ada, **typed)

    for name in ("out.csv", "out.json"):
        assert sqlite_desk.proposals.review("export", out=str(tmp_path / name)).count == 1

    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert [row[name] for name in typed] == ["'=1+1", "'@SUM(A1)", "'+1;'-2", "'\uff1d1", 'Größe, "a"\n\'=2']
    assert json.loads((tmp_path / "out.json").read_text())[0]["draft"].items() >= typed.items()
    assert (tmp_path / "out.csv").stat().st_mode & 0o077 == 0


def test_a_restore_brings_back_proposals_but_none_that_was_since_withdrawn_or_erased(desk, tmp_path):
    receipt, file = send(desk.ada), str(tmp_path / "backup.zip")
    kept = send(desk.ada, title="Another talk")
    desk.call("project.backup", file=file)
    desk.ada.withdraw(receipt.id)

    desk.call("project.restore", file=file, overwrite=True)

    withdrawn = desk.ada.status(receipt.id).items[0]
    assert (withdrawn.state, withdrawn.draft) == ("withdrawn", None)
    assert desk.ada.status(kept.id).items[0].draft.title == "Another talk"
    desk.users.erase("ada")
    desk.call("project.restore", file=file, overwrite=True)
    assert desk.proposals.review().items == []


def test_moving_to_postgresql_takes_the_proposals_too(sqlite_desk, postgres_server):
    receipt = send(sqlite_desk.ada)
    postgres_server.execute("CREATE SCHEMA moved_desk")
    url = f"{postgres_server.url()}?options=-csearch_path%3Dmoved_desk"

    sqlite_desk.call("project.migrate", to=url)

    sqlite_desk.restart(database_url=url)
    assert sqlite_desk.as_user("ada").proposals.status().items[0].id == receipt.id


def test_over_http_no_private_text_reaches_a_page_a_feed_a_log_or_the_main_store(sqlite_desk, caplog, capfd):
    token, key = sqlite_desk.secrets["ada"], {"idempotency-key": "k"}
    caplog.set_level(logging.INFO)
    with serving(sqlite_desk) as served:
        assert served.post("proposals.prepare", **TALK).status_code == 401
        assert served.post("proposals.draft", **TALK).json()["ready"]
        (preview,) = {served.post("proposals.prepare", token, key, **TALK).json()["preview"] for _ in range(2)}
        receipt = served.post("proposals.submit", token, key, preview=preview, confirm=True).json()
        sqlite_desk.proposals.review("decide", receipt["id"], decision="accept")
        assert served.post("proposals.review", token).status_code == 404
        assert served.post("proposals.status", token).headers["cache-control"] == "no-store"

        paths = "/ /events/conf /events/conf/speakers /events/conf/agenda.json /events/conf/agenda.ics /events.json"
        paths += " /events.ics /tools /search?q=title+summary /sitemap.xml /llms.txt /openapi.json"
        public = [served.http.get(path) for path in paths.split()]
        public += [served.post("catalogue.search", query=PRIVATE), served.post("catalogue.participate")]

    assert {response.status_code for response in public} == {200}
    assert PRIVATE not in "".join([*(each.text for each in public), str(receipt), caplog.text, *capfd.readouterr()])
    assert files_holding(sqlite_desk) == ["counterfoil-intake.db"]


def test_the_mcp_annotations_and_the_a2a_card_change_when_intake_is_on(sqlite_desk):
    token = sqlite_desk.secrets["ada"]

    def offered(single, **terms):
        sqlite_desk.configure(f"[server]\nmcp_single_tool = {single}", **terms)
        tools = {tool["name"]: tool["annotations"] for tool in mcp(served, token, "tools/list")["result"]["tools"]}
        return tools, {skill["id"] for skill in served.http.get("/.well-known/agent-card.json").json()["skills"]}

    with serving(sqlite_desk) as served:
        (off, skills_off), (on, skills_on) = offered("false", terms=""), offered("false")
        (one_off,), (one_on,) = offered("true", terms="")[0].values(), offered("true")[0].values()

    assert skills_on - skills_off == {f"proposals.{verb}" for verb in ("prepare", "submit", "status", "withdraw")}
    assert all(each["readOnlyHint"] for each in off.values())
    assert (one_off["readOnlyHint"], one_on["readOnlyHint"], one_on["destructiveHint"]) == (True, False, True)
    hints = {name: (each["readOnlyHint"], each["destructiveHint"]) for name, each in on.items() if name not in off}
    assert hints == {
        "proposals_prepare": (False, False),
        "proposals_submit": (False, False),
        "proposals_status": (True, False),
        "proposals_withdraw": (False, True),
    }


def test_an_agent_can_prepare_over_mcp_and_submit_over_a2a_leaving_no_copy(sqlite_desk):
    token = sqlite_desk.secrets["ada"]
    with serving(sqlite_desk) as served:
        prepared = mcp(served, token, "tools/call", {"name": "proposals_prepare", "arguments": TALK})["result"]
        arguments = {"preview": prepared["structuredContent"]["preview"], "confirm": True}
        for skill, fields in (("proposals.submit", arguments), ("proposals.status", {})):
            reply = a2a(served, token, "SendMessage", a2a_message({"data": {"skill": skill, "arguments": fields}}))

    assert reply.json()["result"]["message"]["parts"][1]["data"]["items"][0]["state"] == "submitted"
    assert files_holding(sqlite_desk) == ["counterfoil-intake.db"]

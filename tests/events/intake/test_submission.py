import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from counterfoil import Error, Forbidden
from counterfoil.app import registry
from counterfoil.events.intake.proposals import lock
from counterfoil.events.intake.tables import proposals
from counterfoil.kernel.operation import Exposure
from tests.support.proposals import TALK, files_holding, send

OTHER_TERMS = '[intake]\nprivacy_notice = "{}"\nretention = "{}"'


@contextmanager
def refused(code):
    with pytest.raises(Error) as refusal:
        yield
    assert refusal.value.code == code


def test_only_a_confirmed_preview_of_ones_own_reaches_the_organiser(desk):
    preview = desk.ada.prepare(**TALK)
    assert preview.terms.privacy_notice == "Only the committee reads it."
    with refused("confirmation_needed"):
        desk.ada.submit(preview.preview)
    with refused("invalid_request"):
        desk.ada.submit(preview.preview, confirm=True, title="Something else")
    with refused("preview_not_found"):
        desk.ben.submit(preview.preview, confirm=True)
    assert desk.proposals.review().items == desk.ada.status().items == []

    receipt = desk.ada.submit(preview.preview, confirm=True)

    (seen,) = desk.proposals.review().items
    assert (seen.id, seen.participant, seen.call, seen.draft) == (receipt.id, "ada", "cfp", preview.draft)
    assert receipt.kept_until == desk.clock() + timedelta(days=90)
    assert files_holding(desk) == ([] if desk.database_url else ["counterfoil-intake.db"])
    with desk.tx() as tx:
        assert tx.execute(proposals.select()).all() == []


def test_a_retry_gives_the_same_receipt_after_the_preview_the_call_and_intake_have_ended(desk):
    preview = desk.ada.prepare(**TALK).preview
    receipt = desk.ada.submit(preview, confirm=True)
    desk.proposals.review("decide", receipt.id, decision="accept")
    desk.clock.advance("2d")

    again = desk.ada.prepare(**TALK | {"title": f"  {TALK['title']}\n", "event": "conf"})
    desk.configure(terms="")

    assert (again.preview, again.submitted_as) == (preview, receipt.id)
    assert desk.ada.submit(preview, confirm=True) == receipt


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda desk: desk.clock.advance("15m"), "preview_expired"),
        (lambda desk: desk.configure(terms=OTHER_TERMS.format("Sold on.", "90d")), "policy_changed"),
        (
            lambda desk: desk.configure(terms=OTHER_TERMS.format("Only the committee reads it.", "91d")),
            "policy_changed",
        ),
        (lambda desk: desk.configure(terms=""), "intake_off"),
        (lambda desk: desk.publish(closes_at="2130-02-01T00:00"), "call_not_open"),
        (lambda desk: desk.publish(opens_at="2130-02-01T00:01"), "call_not_open"),
    ],
)
def test_a_preview_holds_only_while_all_that_it_was_bound_to_does(sqlite_desk, change, code):
    preview = sqlite_desk.ada.prepare(**TALK).preview
    change(sqlite_desk)

    with refused(code):
        sqlite_desk.ada.submit(preview, confirm=True)

    assert sqlite_desk.proposals.review().items == []


@pytest.mark.parametrize("closing", ["the clock", "an import"])
def test_a_submit_that_waits_for_the_lock_while_the_call_closes_is_refused(desk, monkeypatch, closing):
    desk.configure('preview_ttl = "2h"')
    preview, intake, arrived = desk.ada.prepare(**TALK).preview, desk.services.stores["intake"], threading.Event()

    with ThreadPoolExecutor(1) as thread:
        with intake.write() as tx:
            lock(tx, "default")
            write = intake.write
            monkeypatch.setattr(intake, "write", lambda caller: arrived.set() or write(caller))
            racing = thread.submit(desk.ada.submit, preview, confirm=True)
            assert arrived.wait(30)
            if closing == "the clock":
                desk.clock.advance("1h")
            else:
                desk.publish(closes_at="2130-01-31T00:00")
        with refused("call_not_open"):
            racing.result()

    assert desk.proposals.review().items == []


@pytest.mark.parametrize(("point", "committed"), [("before_commit", 0), ("after_commit", 1)])
def test_a_kill_on_either_side_of_the_commit_leaves_one_proposal_after_a_retry(desk, point, committed):
    desk.clock.set(datetime.now(UTC))
    submit = ("proposals", "submit", desk.ada.prepare(**TALK).preview, "--yes", "--as", "ada", "--json")

    killed = desk.process(*submit, before=f"from counterfoil.kernel.crash_points import kill_at; kill_at(1, {point!r})")

    assert (killed.status, killed.stdout) == (-signal.SIGKILL, b"")
    before = [each.id for each in desk.ada.status().items]
    receipt = desk.cli(*submit).json
    assert before == [receipt["id"]] * committed
    assert [each.id for each in desk.ada.status().items] == [receipt["id"]]


def test_racing_submits_keep_to_the_quotas_and_repeat_nothing(desk):
    desk.configure("max_per_participant = 2\nmax_total = 3")
    previews = [
        (who, who.prepare(**TALK | {"title": title}).preview) for who in (desk.ada, desk.ben) for title in "abc"
    ]

    with ThreadPoolExecutor(6) as threads:
        attempts = [threads.submit(who.submit, preview, confirm=True) for who, preview in previews * 2]

    assert len({attempt.result().id for attempt in attempts if not attempt.exception()}) == 3
    assert {each.exception().code for each in attempts if each.exception()} <= {"quota_exceeded", "intake_full"}
    assert sorted(len(who.status().items) for who in (desk.ada, desk.ben)) == [1, 2]


def test_withdrawing_frees_a_place_but_not_for_ever_and_previews_are_bounded(sqlite_desk):
    ada = sqlite_desk.ada
    sqlite_desk.configure("max_per_participant = 1")
    for _ in range(3):
        receipt = send(ada)
        with refused("quota_exceeded"):
            send(ada, title="Another")
        ada.withdraw(receipt.id)
    with refused("quota_exceeded"):
        send(ada)

    for number in range(12):
        sqlite_desk.ben.prepare("feedback", summary=str(number))
    with sqlite_desk.services.stores["intake"].read() as tx:
        assert len(tx.execute(proposals.select().filter_by(state="preview")).all()) == 10


@pytest.mark.parametrize("user", ["ada", "operator"])
def test_a_participants_token_can_do_nothing_else(sqlite_desk, user):
    sqlite_desk.clock.set(datetime.now(UTC))
    made = sqlite_desk.cli("tokens", "create", user, "--participant", "--json").json
    holder = sqlite_desk.as_token(made["token"])
    own = {
        "users.whoami",
        "sessions.close",
        *(f"proposals.{verb}" for verb in ("prepare", "submit", "status", "withdraw")),
    }

    for name, operation in registry.operations().items():
        if operation.exposure is not Exposure.PUBLIC and name not in own:
            with pytest.raises(Forbidden):
                holder.call(name, **operation.example().model_dump(exclude_unset=True))

    assert send(holder.proposals).id
    assert files_holding(sqlite_desk, made["token"]) == []
    with refused("role_not_allowed"):
        sqlite_desk.as_user("ada").runs.list()
    sqlite_desk.tokens.revoke(made["id"])
    with refused("invalid_token"):
        holder.proposals.status()

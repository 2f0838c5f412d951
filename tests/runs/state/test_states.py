"""The table of moves, and that nothing a person can do to a run leads outside it."""

import contextlib
import itertools
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil import Conflict, Corrupt
from counterfoil.journal.chains import bodies
from counterfoil.journal.entries import Recorded
from counterfoil.runs.state.entries import RunMoved
from counterfoil.runs.state.states import MOVES, State
from counterfoil.runs.storage.writer import fold, read_entries
from counterfoil.testing import call, together
from tests.support.shop import MANAGERS, REFUND_A1


def test_final_states_are_final_and_every_other_can_reach_one():
    assert {state for state in State if state.final} == {"succeeded", "failed", "cancelled"}
    for state in (State.QUEUED, State.RETRY_WAIT, State.WAITING, State.HELD):
        assert State.RUNNING in MOVES[state] or State.QUEUED in MOVES[state]
    assert State.RUNNING not in MOVES[State.HELD]


@given(states=st.lists(st.sampled_from(State), min_size=1, max_size=6))
def test_a_record_folds_only_if_each_of_its_moves_is_legal(sqlite_shop, states):
    run = sqlite_shop.runs.start(prompt="Hello", key="once")
    with sqlite_shop.tx() as tx:
        entries, _ = read_entries(tx, run.id)
    entries += [Recorded(0, datetime.now(UTC), None, RunMoved(state=state)) for state in states]

    if all(after in MOVES[before] for before, after in itertools.pairwise([State.QUEUED, *states])):
        assert fold(run.id, "default", entries).state == states[-1]
    else:
        with pytest.raises(Corrupt, match="illegal"):
            fold(run.id, "default", entries)


ACTIONS = ["wait", "wait", "resume", "approve", "approve", "deny", "expire", "happened", "not", "cancel", "change"]


def fail_on_13(ctx):
    assert ctx.arguments["amount"] != 13


@settings(max_examples=40)
@given(actions=st.lists(st.sampled_from(ACTIONS), max_size=10))
def test_whatever_people_do_the_moves_are_legal_and_each_refund_has_its_own_permission(sqlite_shop, actions):
    shop = sqlite_shop
    if shop.clock is None:
        shop.stop_the_clock()
        shop.staff()
        shop.configure([together(REFUND_A1, call("refund", order="B2", amount=13)), "Done."])
    clerk, manager = shop.as_user("clerk"), shop.as_user("manager")
    revisions = itertools.cycle((None, 2))
    shop.stock(approval=MANAGERS, revision=next(revisions), after=fail_on_13)
    (shop.root / "effects.jsonl").unlink(missing_ok=True)
    run = clerk.run("Refund both")

    for action in actions:
        now = clerk.runs.show(id=run.id)
        with contextlib.suppress(Conflict):
            if action in ("wait", "resume", "cancel"):
                getattr(clerk.runs, action)(id=run.id)
            elif action == "approve" and now.approvals:
                manager.approvals.approve(id=now.approvals[0].id)
            elif action == "deny" and now.approvals:
                manager.approvals.deny(id=now.approvals[0].id, reason="No")
            elif action in ("happened", "not") and now.unknown_calls:
                verdict = {"happened" if action == "happened" else "did_not_happen": True}
                manager.calls.resolve(id=now.unknown_calls[0], reason="Looked", **verdict)
            elif action == "expire":
                shop.clock.advance("24h")
            elif action == "change":
                shop.stock(approval=MANAGERS, revision=next(revisions), after=fail_on_13)

    with shop.tx() as tx:
        entries = [json.loads(body) for body in bodies(tx, run.id)]
    moves = [entry["data"].get("state", "running") for entry in entries if entry["kind"] in ("run.moved", "run.taken")]
    assert all(after in MOVES[State(before)] for before, after in itertools.pairwise(["queued", *moves]))
    permissions = [
        each for each in entries if each["data"].get("verdict") == "approved" or each["data"].get("happened") is False
    ]
    assert len(shop.effects()) <= len(permissions)
    assert clerk.runs.show(id=run.id).state == moves[-1] != "running"
    assert shop.verify(file=str(shop.write("export", shop.runs.export(id=run.id).content.encode()))).ok

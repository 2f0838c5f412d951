"""Lists runs and approvals, from their tables and with no chain read."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Row, and_, bindparam, func, or_, select, true

from counterfoil.identity.authentication import names_of
from counterfoil.identity.tables import users
from counterfoil.journal.entries import RECORD_DAMAGED, Actor, PartRef
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.contract import Page
from counterfoil.kernel.errors import Error
from counterfoil.runs.contract.approvals_and_calls import DENY, ApprovalView, ListApprovals, Needed, OneApproval
from counterfoil.runs.contract.runs import ListRecent, ListRuns, RecentRuns, RunView
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.handlers.like_calls import LikeCalls
from counterfoil.runs.handlers.question_views import pending_questions
from counterfoil.runs.state.entries import RunMoved
from counterfoil.runs.state.states import State
from counterfoil.runs.storage import run_tree
from counterfoil.runs.storage.access import (
    described_approvals,
    find_approval,
    may_decide,
    visible_approvals,
    visible_runs,
)
from counterfoil.runs.storage.contents import ERASED, Contents
from counterfoil.runs.storage.labels import labelled, listed_labels
from counterfoil.runs.storage.separation_of_duties import Separation
from counterfoil.runs.storage.tables import approvals, calls, runs, workers
from counterfoil.store.prepared_statements import Prepared, PreparedIn
from counterfoil.store.queries import newest_first
from counterfoil.store.transactions import Tx

_CANCEL = "Its requester or an admin can end it: counterfoil runs cancel"

_ASKING = PreparedIn(select(approvals.c.run).where(approvals.c.state == "pending"), approvals.c.run)
_OF_RUNS = PreparedIn(select(approvals).order_by(approvals.c.created_at, approvals.c.group_name), approvals.c.run)
_IN_DOUBT = PreparedIn(
    select(calls.c.id, calls.c.run).where(calls.c.state == "unknown", calls.c.effect != "read"), calls.c.run
)
_LIVE_WORKERS = Prepared(select(workers.c.id).where(workers.c.expires_at > bindparam("now")))

Rows = Sequence[Row[*tuple[Any, ...]]]


def list_runs(tx: Tx, request: ListRuns) -> Page[RunView]:
    query = visible_runs(tx.caller).where(*labelled(tx.caller.tenant, request.labels))
    if request.state:
        query = query.where(runs.c.state == request.state.value)
    if request.thread:
        query = query.where(runs.c.thread == request.thread)
    if request.started_by:
        named = select(users.c.id).where(users.c.tenant == tx.caller.tenant, users.c.name == request.started_by)
        query = query.where(runs.c.owner == named.scalar_subquery())
    rows, cursor = newest_first(tx, query, runs.c.created_at, runs.c.id, request)
    return Page[RunView](items=run_views(tx, rows), next=cursor)


def list_recent(tx: Tx, request: ListRecent) -> RecentRuns:
    query = select(runs).where(runs.c.owner == tx.caller.id)
    if request.state:
        query = query.where(runs.c.state.in_([state.value for state in request.state]))
    if request.thread:
        query = query.where(runs.c.thread == request.thread)
    if request.since:
        query = query.where(runs.c.updated_at >= request.since)
    rows, cursor = newest_first(tx, query, runs.c.updated_at, runs.c.id, request)
    total = tx.execute(query.with_only_columns(func.count(runs.c.id))).scalar_one()
    return RecentRuns(items=run_views(tx, rows), next=cursor, total=total)


def view_of(runtime: Runtime, caller: Caller, id: str) -> RunView:
    """For a run that the caller has just made, or has already been found to see."""
    with runtime.store.read(caller) as tx:
        return run_views(tx, [run_tree.run_row(tx, id)])[0]


def run_views(tx: Tx, rows: Rows) -> list[RunView]:
    below = run_tree.descendants(tx, [row.id for row in rows])
    ids = [row.id for row in (*rows, *below)]
    asking = {row.run for row in tx.run_in(_ASKING, ids)}
    pending = approvals_where(tx, approvals.c.run.in_(asking), _in_state(tx, "pending")) if asking else []
    unknown = tx.run_in(_IN_DOUBT, ids)
    unanswered = pending_questions(tx, [row.id for row in (*rows, *below) if not State(row.state).final])
    names, contents = names_of(tx, (row.owner for row in rows)), Contents(tx, tx.caller.tenant)
    labels = listed_labels(tx, (row.id for row in rows))
    moves = [RunMoved.model_validate(row.last_move) for row in rows]
    shown = [
        (PartRef(**row.prompt), move.detail, move.output.text if move.output else None)
        for row, move in zip(rows, moves, strict=True)
    ]
    contents.fetch(ref for refs in shown for ref in refs)

    unserved = any(row.state == State.QUEUED for row in rows) and not tx.run(_LIVE_WORKERS, {"now": tx.now})

    views = []
    for row, move, refs in zip(rows, moves, shown, strict=True):
        problem = contents.shown(move.detail, {"message": ERASED}) or {}
        if unserved and row.state == State.QUEUED and not problem:
            problem = {"message": "No worker is running.", "hint": "Start one with `counterfoil worker`."}
        theirs = {row.id}
        for each in below:
            if each.parent in theirs:
                theirs.add(each.id)
        asked = [approval for approval in pending if approval.run in theirs]
        damage = _damage(row, row.id, contents, refs) or next((each.damage for each in asked if each.damage), None)
        if damage:
            way_out = "erase" if State(row.state).final else "cancel"
            hint = f"Restore a good copy, or give it up: counterfoil runs {way_out} {row.id}"
            told = problem.get("message") if move.reason == RECORD_DAMAGED else None
            problem = {"message": told or damage, "hint": hint}
        worked_out = {
            "reason": RECORD_DAMAGED if damage else _reason(move),
            "detail": problem.get("message"),
            "hint": problem.get("hint"),
            "owner": names[row.owner],
            "labels": labels[row.id],
            "untrusted": row.untrusted or [],
            "prompt": contents.shown(refs[0]),
            "output": contents.value(move.output),
            "output_attachments": [each.content.part for each in move.output.attachments] if move.output else [],
            "approvals": asked,
            "questions": [question for question in unanswered if question.run in theirs],
            "unknown_calls": [call.id for call in unknown if call.run in theirs],
            "wake_at": move.wake_at,
            "quoted": [ref.part for ref in refs if ref],
        }
        views.append(RunView(**row._asdict() | worked_out))
    return views


def _reason(move: RunMoved) -> str | None:
    """A wait for an approval is recorded with none."""
    return move.reason or ("approval" if move.state is State.WAITING else None)


def list_approvals(tx: Tx, request: ListApprovals) -> Page[ApprovalView]:
    query = visible_approvals(tx.caller).where(_in_state(tx, request.state))
    rows, cursor = newest_first(tx, query, approvals.c.created_at, approvals.c.id, request)
    return Page[ApprovalView](items=_approval_views(tx, rows), next=cursor)


def show_approval(tx: Tx, request: OneApproval) -> ApprovalView:
    return _approval_views(tx, [find_approval(tx, request.id)])[0]


def approval_by_id(tx: Tx, id: str) -> ApprovalView:
    return approvals_where(tx, approvals.c.id == id)[0]


def approvals_where(tx: Tx, *conditions: ColumnElement[bool]) -> list[ApprovalView]:
    query = described_approvals().where(*conditions).order_by(approvals.c.created_at, approvals.c.id)
    return _approval_views(tx, tx.execute(query).all())


def _in_state(tx: Tx, state: str) -> ColumnElement[bool]:
    """An approval is expired from its deadline on, whether or not any process has been up to record that."""
    lapsed = and_(approvals.c.state == "pending", approvals.c.expires_at <= tx.now)
    if state == "expired":
        return or_(approvals.c.state == state, lapsed)
    return true() if state == "all" else and_(approvals.c.state == state, ~lapsed)


def _approval_views(tx: Tx, rows: Rows) -> list[ApprovalView]:
    if not rows:
        return []
    names = names_of(tx, (user for row in rows for user in (row.owner, row.decided_by, *(row.decided_issuers or ()))))
    contents = Contents(tx, tx.caller.tenant)
    shown = {
        row.id: [ref and PartRef(**ref) for ref in (row.earlier_arguments or row.arguments, row.prompt, row.reason)]
        for row in rows
    }
    proposed, needed = _of_their_calls(tx, rows)
    contents.fetch([*(ref for refs in shown.values() for ref in refs), *proposed.values()])
    pending = [row for row in rows if row.state == "pending" and tx.now < row.expires_at]
    separation, earlier = Separation(tx, pending), LikeCalls(tx, contents, pending)
    acts = DENY.allows(tx.caller.role) and tx.caller.holds(DENY.scope)

    def view(row: Row[*tuple[Any, ...]]) -> ApprovalView:
        (arguments, prompt, reason), terms = shown[row.id], row.terms or {}
        state = "expired" if row.state == "pending" and row.expires_at <= tx.now else row.state
        damage = _damage(row, row.run, contents, [arguments, prompt])
        first = proposed[row.call] if proposed.get(row.call, arguments) != arguments else None
        worked_out = {
            "arguments": contents.shown(arguments, None),
            "group": row.group_name,
            "count": terms.get("given", 0) + 1 + terms.get("more", 0),
            "given": terms.get("given", 0),
            "may_edit": terms.get("may_edit", []),
            "untrusted": terms.get("untrusted", []),
            "origins": contents.shown(PartRef(**terms["origins"]), {}) if "origins" in terms else {},
            "proposed_arguments": contents.shown(first, None),
            "still_needed": needed.get(row.call, []),
            "requester": names[row.owner],
            "prompt": contents.shown(prompt),
            "state": state,
            "decided_by": names.get(row.decided_by),
            "token_issued_by": [names[issuer] for issuer in row.decided_issuers or ()],
            "reason": contents.shown(reason),
            "run_reason": row.last_move.get("reason"),
            "hint": None,
            "damage": damage,
            "quoted": [ref.part for ref in (*shown[row.id], first) if ref],
        }
        if state == "pending" and damage:
            worked_out["hint"] = f"{damage} It cannot be approved. {_CANCEL} {row.run}"
        elif state == "pending":
            asked = acts and may_decide(tx.caller, row.owner, row.group_name, terms.get("by_admin", False))
            objection = separation.objection(row, Actor.of(tx.caller)) if asked else None
            like, quoted, more = earlier.of(row)
            worked_out |= {
                "may_decide": asked and not objection,
                "hint": _hint(objection, separation.shortage(row)),
                "like_calls": like,
                "more_like_calls": more,
                "quoted": worked_out["quoted"] + quoted,
            }
        return ApprovalView(**row._asdict() | worked_out)

    return [view(row) for row in rows]


def _of_their_calls(tx: Tx, rows: Rows) -> tuple[dict[str, PartRef], dict[str, list[Needed]]]:
    """By call: its first arguments if they have been edited, and who has yet to approve it."""
    proposed, needed = dict[str, PartRef](), dict[str, list[Needed]]()
    for each in tx.run_in(_OF_RUNS, {row.run for row in rows}):
        if each.earlier_arguments:
            proposed.setdefault(each.call, PartRef(**each.earlier_arguments))
        elif each.state == "pending" and tx.now < each.expires_at:
            count = 1 + (each.terms or {}).get("more", 0)
            needed.setdefault(each.call, []).append(Needed(group=each.group_name, count=count))
    return proposed, needed


def _hint(objection: Error | None, shortage: str | None) -> str | None:
    return f"{objection.message} {shortage or objection.hint}" if objection else shortage


def _damage(row: Row[*tuple[Any, ...]], run: str, contents: Contents, refs: Sequence[PartRef | None]) -> str | None:
    """What is wrong with a run, as far as these parts and its row tell. A list checks no more than it shows."""
    if problem := contents.damage(refs):
        return f"The record of {run} is damaged: {problem}"
    return f"The record of {run} is damaged." if row.last_move.get("reason") == RECORD_DAMAGED else None

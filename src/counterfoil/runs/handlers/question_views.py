"""Lists and shows questions."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, or_, select, true

from counterfoil.identity.authentication import names_of
from counterfoil.journal.entries import PartRef
from counterfoil.kernel.contract import Page
from counterfoil.runs.contract.questions import ListQuestions, QuestionView
from counterfoil.runs.storage.access import reads_the_run
from counterfoil.runs.storage.contents import ERASED, Contents
from counterfoil.runs.storage.tables import questions, runs
from counterfoil.store.prepared_statements import PreparedIn
from counterfoil.store.queries import find_by_prefix, newest_first
from counterfoil.store.transactions import Tx

_DESCRIBED = select(questions, runs.c.owner, runs.c.state.label("run_state")).join(runs)
_PENDING = PreparedIn(
    _DESCRIBED.where(questions.c.state == "pending").order_by(questions.c.created_at), questions.c.run
)


def list_questions(tx: Tx, request: ListQuestions) -> Page[QuestionView]:
    query = _visible(tx).where(_in_state(tx, request.state))
    rows, cursor = newest_first(tx, query, questions.c.created_at, questions.c.id, request)
    return Page[QuestionView](items=_views(tx, rows), next=cursor)


def find_question(tx: Tx, prefix: str) -> QuestionView:
    return _views(tx, [find_by_prefix(tx, _visible(tx), questions.c.id, prefix, noun="question", kind="qst")])[0]


def pending_questions(tx: Tx, run_ids: Collection[str]) -> list[QuestionView]:
    return _views(tx, [row for row in tx.run_in(_PENDING, run_ids) if tx.now < row.expires_at])


def _visible(tx: Tx) -> Select[*tuple[Any, ...]]:
    return _DESCRIBED.where(questions.c.tenant == tx.caller.tenant, reads_the_run(tx.caller))


def _in_state(tx: Tx, state: str) -> ColumnElement[bool]:
    """A question is expired from its deadline on, whether or not any process has been up to record that."""
    lapsed = and_(questions.c.state == "pending", questions.c.expires_at <= tx.now)
    if state == "expired":
        return or_(questions.c.state == state, lapsed)
    return true() if state == "all" else and_(questions.c.state == state, ~lapsed)


def _views(tx: Tx, rows: Sequence[Any]) -> list[QuestionView]:
    if not rows:
        return []
    contents, names = Contents(tx, tx.caller.tenant), names_of(tx, (row.owner for row in rows))

    def view(row: Any) -> QuestionView:
        asked, answer = PartRef(**row.content), row.answer and PartRef(**row.answer)
        worked_out = {
            "state": "expired" if row.state == "pending" and row.expires_at <= tx.now else row.state,
            "answer": contents.shown(answer),
            "owner": names[row.owner],
            "quoted": [ref.part for ref in (asked, answer) if ref],
        }
        return QuestionView(**row._asdict() | contents.shown(asked, {"text": ERASED, "choices": []}) | worked_out)

    return [view(row) for row in rows]

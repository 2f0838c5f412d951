"""The transactional outbox: messages that are delivered later, if and only if their transaction commits.

A message holds a topic and an opaque id, never content, so nothing here needs erasing and a consumer always acts on
the store as it is by then. Delivery is at least once. A consumer whose effect is in the database makes it exactly
once by calling `settle` in the transaction that has the effect.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Row, Select, and_, bindparam, or_, select

from counterfoil.journal.contract import ListMessages, MessageView, OneMessage
from counterfoil.journal.tables import outbox
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.contract import Page
from counterfoil.kernel.errors import Error, Unavailable
from counterfoil.kernel.ids import new_id
from counterfoil.store.prepared_statements import Prepared
from counterfoil.store.queries import find_by_prefix, newest_first
from counterfoil.store.transactions import Store, Tx

MAX_ATTEMPTS = 8
FIRST_BACKOFF = timedelta(seconds=2)
CLAIM = timedelta(seconds=60)
"""How long a consumer has a message to itself. If its process dies, another gets the message after this."""

_ABOUT = Prepared(select(outbox.c.id).where(outbox.c.subject == bindparam("subject")))
_NO_ANSWER = "The process that took it did not finish with it."


@dataclass(frozen=True)
class Message:
    id: str
    tenant: str
    topic: str
    subject: str
    attempts: int
    """Counting this one."""


Consumers: TypeAlias = Mapping[str, Callable[[Message], object]]
"""By topic. Each is called with no transaction open, and fails by raising."""


def post(tx: Tx, tenant: str, topic: str, subject: str) -> None:
    row = {"id": new_id("out"), "tenant": tenant, "topic": topic, "subject": subject, "attempts": 0}
    tx.execute(outbox.insert().values(**row, created_at=tx.now, due_at=tx.now))


def settle(tx: Tx, message: Message) -> bool:
    """Take a message out of the outbox. Of all who ever try, one gets `True`."""
    return bool(tx.execute(outbox.delete().where(outbox.c.id == message.id)).rowcount)


def has_messages(tx: Tx, subject: str) -> bool:
    return bool(tx.run(_ABOUT, {"subject": subject}))


def drain(
    store: Store, consumers: Consumers, *, subject: str | None = None, overtake: Collection[str] = (), limit: int = 100
) -> int:
    """Offer up to `limit` due messages to their consumers, oldest first, and return how many were taken up.

    Any number of processes may do this at once. With nothing due, it only reads. A message of a topic in `overtake`
    is offered even if another process has claimed it, which is safe when its consumer calls `settle`.
    """
    due = select(outbox.c.id).where(outbox.c.topic.in_(list(consumers))).order_by(outbox.c.due_at).limit(limit)
    if subject is not None:
        due = due.where(outbox.c.subject == subject)
    with store.read() as tx:
        ids: list[str] = list(tx.execute(due.where(_due(tx, overtake))).scalars())
    return sum(_deliver(store, consumers, id, overtake) for id in ids)


def list_messages(tx: Tx, request: ListMessages) -> Page[MessageView]:
    visible = _of_tenant(tx).where(outbox.c.due_at.is_(None)) if request.dead else _of_tenant(tx)
    rows, cursor = newest_first(tx, visible, outbox.c.created_at, outbox.c.id, request)
    return Page[MessageView](items=list(map(_view, rows)), next=cursor)


def retry(store: Store, consumers: Consumers, caller: Caller, request: OneMessage) -> MessageView:
    with store.write(caller) as tx:
        row = find_by_prefix(tx, _of_tenant(tx), outbox.c.id, request.id, noun="message", kind="out", listed="outbox")
        tx.execute(outbox.update().where(outbox.c.id == row.id).values(attempts=0, due_at=tx.now))
    if row.topic in consumers:
        _deliver(store, consumers, row.id)
    with store.read(caller) as tx:
        left = tx.execute(select(outbox).where(outbox.c.id == row.id)).first()
    return _view(left) if left else _view(row).model_copy(update={"state": "done", "due_at": None, "error": None})


def _deliver(store: Store, consumers: Consumers, id: str, overtake: Collection[str] = ()) -> bool:
    with store.write() as tx:
        message = _claim(tx, id, overtake)
    if message is None:
        return False
    try:
        consumers[message.topic](message)
    except Exception as error:
        with store.write() as tx:
            wait = FIRST_BACKOFF * 4 ** (message.attempts - 1)
            due_at = tx.now + wait if message.attempts < MAX_ATTEMPTS else None
            tx.execute(
                outbox.update().where(*_still_claimed(message)).values(due_at=due_at, error=_error_summary(error))
            )
    else:
        with store.read() as tx:
            settled = tx.execute(select(outbox.c.id).where(outbox.c.id == id)).first() is None
        if not settled:
            with store.write() as tx:
                settle(tx, message)
    return True


def _due(tx: Tx, overtake: Collection[str]) -> ColumnElement[bool]:
    never_failed = outbox.c.error.is_(None)  # So it is not waiting out a back-off, and is not dead.
    return or_(outbox.c.due_at <= tx.now, and_(outbox.c.topic.in_(overtake), never_failed))


def _claim(tx: Tx, id: str, overtake: Collection[str]) -> Message | None:
    """An attempt counts from its claim, so a message that kills its consumer's process also ends as a dead letter."""
    due = outbox.update().where(outbox.c.id == id, _due(tx, overtake))
    tx.execute(due.where(outbox.c.attempts >= MAX_ATTEMPTS).values(due_at=None, error=_NO_ANSWER))
    claiming = due.values(attempts=outbox.c.attempts + 1, due_at=tx.now + CLAIM)
    row = tx.execute(claiming.returning(outbox)).first()
    return Message(row.id, row.tenant, row.topic, row.subject, row.attempts) if row else None


def _still_claimed(message: Message) -> tuple[ColumnElement[bool], ...]:
    return outbox.c.id == message.id, outbox.c.attempts == message.attempts


def _error_summary(error: Exception) -> str:
    """The error's code or type. Its message may quote content, so only that of an `Unavailable` is kept."""
    if isinstance(error, Unavailable):
        return f"{error.code}: {error.message}"
    return error.code if isinstance(error, Error) else type(error).__name__


def _of_tenant(tx: Tx) -> Select[*tuple[Any, ...]]:
    return select(outbox).where(outbox.c.tenant == tx.caller.tenant)


def _view(row: Row[*tuple[Any, ...]]) -> MessageView:
    return MessageView(**row._asdict(), state="dead" if row.due_at is None else "pending")

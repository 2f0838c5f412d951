"""What each call that was sent has used of its tool's `limits` and `once_per`.

A call's rows are written in the commit that records its intent, and go only if it certainly did not happen. Erasure
leaves them, and the restore log notes both changes.
"""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple

from sqlalchemy import bindparam, func, select

from counterfoil.journal import restore_log
from counterfoil.journal.restore_log_file import Note
from counterfoil.kernel.ids import new_id
from counterfoil.runs.state.fold import Call, Run
from counterfoil.runs.storage import daily_spend
from counterfoil.runs.storage.tables import count_locks, counted_calls
from counterfoil.store.prepared_statements import Prepared, insert_if_absent
from counterfoil.store.queries import batches
from counterfoil.store.transactions import Tx
from counterfoil.tools.argument_values import EXACT

COUNTED, UNCOUNTED = "call.counted", "call.uncounted"
"""Kinds of note in the restore log."""
CALLS, ONCE = "calls", "once"

_c = counted_calls.c
_OTHERS = (
    _c.tenant == bindparam("of"),
    _c.tool == bindparam("named"),
    _c.measure == bindparam("measured"),
    _c.call != bindparam("but"),
)
_IN_PERIOD = select(_c.value, func.count().label("times")).where(*_OTHERS, _c.at > bindparam("since"))
_OF_TENANT = Prepared(_IN_PERIOD.group_by(_c.value))
_OF_OWNER = Prepared(_IN_PERIOD.where(_c.owner == bindparam("who")).group_by(_c.value))
_FIRST = Prepared(
    select(_c.run, _c.call, _c.owner).where(_c.digest == bindparam("same"), _c.call != bindparam("but")).limit(1)
)
_ANY_VALUE = Prepared(select(_c.value).where(*_OTHERS).limit(1))
_INSERT = insert_if_absent(counted_calls)
_DELETE = Prepared(counted_calls.delete().where(_c.call == bindparam("of")).returning(_c.id))
_LOCK = Prepared(select(count_locks).where(count_locks.c.tenant == bindparam("of")).with_for_update())
_MAKE_LOCK = insert_if_absent(count_locks)


class Use(NamedTuple):
    measure: str
    """`CALLS`, `ONCE`, or what `sum_of` gives."""
    value: str
    """A decimal to add up or, for `ONCE`, the id of the secret that the digest was made with."""
    digest: str | None = None


def sum_of(path: str) -> str:
    return f"sum:{path}"


def lock(tx: Tx, run: Run) -> None:
    """Make the tenant's other limited calls wait for this commit.

    There is one lock for all tools, since one commit may send several in any order. The owner's daily spend comes
    before it, since some commits hold that already and others would want it at their end.
    """
    if not tx.is_exclusive:
        daily_spend.lock(tx, run.tenant, run.accepted.owner)
        if not tx.run(_LOCK, {"of": run.tenant}):
            tx.run(_MAKE_LOCK, {"tenant": run.tenant})
            tx.run(_LOCK, {"of": run.tenant})


def total(tx: Tx, run: Run, call: Call, measure: str, since: datetime, *, of_owner: bool) -> Decimal:
    """What the tool's other calls have used."""
    values = _others(run, call, measure) | {"since": since}
    rows = tx.run(_OF_OWNER, values | {"who": run.accepted.owner}) if of_owner else tx.run(_OF_TENANT, values)
    return reduce(EXACT.add, (EXACT.multiply(Decimal(row.value), row.times) for row in rows), Decimal(0))


def first_with(tx: Tx, call: Call, digest: str) -> Any:
    """The `run`, `call` and `owner` of another call that has this digest, or `None`."""
    return next(iter(tx.run(_FIRST, {"same": digest, "but": call.id})), None)


def secret_in_use(tx: Tx, run: Run, call: Call) -> str | None:
    """The id of the one secret that all of the tool's digests were made with, if it has any."""
    return next((row.value for row in tx.run(_ANY_VALUE, _others(run, call, ONCE))), None)


def count(tx: Tx, run: Run, call: Call, uses: Sequence[Use]) -> None:
    """A call that is sent again counts once, from its last attempt."""
    if call.counted:
        _uncount(tx, run, call)
    which = {"run": run.id, "call": call.id, "tool": call.proposal.tool, "owner": run.accepted.owner}
    rows = [{"id": new_id("cnt"), **which, **use._asdict()} for use in uses]
    tx.run(_INSERT, [{"tenant": run.tenant, "at": tx.now, **row} for row in rows])
    restore_log.note(tx, run.tenant, COUNTED, *rows)


def give_back_if_undone(tx: Tx, run: Run, call: Call) -> None:
    """A read that got no answer ends as failed, though it may have been served."""
    if call.counted and call.stage in ("accepted", "failed", "refused") and (call.has_effect or not call.tool_failures):
        _uncount(tx, run, call)


def reapply(tx: Tx, notes: Sequence[Note]) -> None:
    """Bring a backup's counts up to date. No id is used twice, so the notes' order does not matter."""
    if rows := [{"tenant": note.tenant, "at": note.at, **note.data} for note in notes if note.kind == COUNTED]:
        tx.run(_INSERT, rows)
    for ids in batches([note.data["id"] for note in notes if note.kind == UNCOUNTED]):
        tx.execute(counted_calls.delete().where(_c.id.in_(ids)))


def _uncount(tx: Tx, run: Run, call: Call) -> None:
    restore_log.note(tx, run.tenant, UNCOUNTED, *({"id": row.id} for row in tx.run(_DELETE, {"of": call.id})))


def _others(run: Run, call: Call, measure: str) -> dict[str, Any]:
    return {"of": run.tenant, "named": call.proposal.tool, "measured": measure, "but": call.id}

"""Idempotency keys, which make a request safe to send twice. Each belongs to the user who chose it."""

from sqlalchemy import select

from counterfoil.journal import restore_log
from counterfoil.journal.restore_log_file import Note
from counterfoil.journal.tables import request_keys
from counterfoil.kernel.digests import digest
from counterfoil.kernel.errors import Conflict
from counterfoil.store.transactions import Tx

CLAIMED, RELEASED = "key.claimed", "key.released"
"""Kinds of note in the restore log."""
_LOST = "lost"


def earlier_result(tx: Tx, key: str) -> str | None:
    """The id of what the caller's earlier request with this key made."""
    mine = (request_keys.c.tenant == tx.caller.tenant, request_keys.c.owner == tx.caller.id)
    result = tx.execute(select(request_keys.c.result).where(*mine, request_keys.c.key == _stored(tx, key))).scalar()
    if result == _LOST:
        message = "A request with that key was made, and the store has since been restored from an older backup."
        raise Conflict("reply_not_kept", message, "It was not done again. Check its effect, and then use a new key.")
    return result


def claim(tx: Tx, key: str, result: str) -> bool:
    """Bind a key to the id of what is about to be made. Of two racing requests, one gets `True`."""
    row = {"tenant": tx.caller.tenant, "owner": tx.caller.id, "key": _stored(tx, key), "result": result}
    claiming = tx.insert(request_keys).values(row).on_conflict_do_nothing().returning(request_keys.c.result)
    if claimed := tx.execute(claiming).first() is not None:
        restore_log.note(tx, tx.caller.tenant, CLAIMED, {"key": row["key"], "result": result}, owner=tx.caller.id)
    return claimed


def release(tx: Tx, key: str) -> None:
    """Free a key whose request was refused."""
    mine = (request_keys.c.tenant == tx.caller.tenant, request_keys.c.owner == tx.caller.id)
    freeing = request_keys.delete().where(*mine, request_keys.c.key == _stored(tx, key))
    freed = tx.execute(freeing.returning(request_keys.c.result)).scalars().all()
    restore_log.note(tx, tx.caller.tenant, RELEASED, *({"result": result} for result in freed), owner=tx.caller.id)


def spend(tx: Tx, claimed: Note) -> None:
    """Mark a key as used, in a restored store that is older than its request."""
    row = {"tenant": claimed.tenant, "owner": claimed.owner, "key": claimed.data["key"], "result": _LOST}
    tx.execute(tx.insert(request_keys).values(row).on_conflict_do_nothing())


def _stored(tx: Tx, key: str) -> str:
    return digest(tx.caller.id.encode(), key.encode())  # People put order numbers and addresses in keys.

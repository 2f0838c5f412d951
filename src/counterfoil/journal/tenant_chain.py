"""The tenant's own chain. It lists administrative acts and every other chain, so that a removal is noticed."""

from typing import Any

from sqlalchemy import JSON, column, select, table

from counterfoil.journal import chains, restore_log
from counterfoil.journal.chains import Chain
from counterfoil.journal.entries import Digest, Entry
from counterfoil.journal.keys import Keyring
from counterfoil.journal.tables import erased_sources
from counterfoil.kernel.caller import Caller
from counterfoil.store.transactions import Tx

_RESTORE_LOG_KINDS = {"user.grants_set", "token.revoked", "schedule.removed", "hold.placed", "hold.released"}
"""The acts that go into the restore log as they are."""
_ERASURES = table("erasures", column("id"), column("requester"), column("progress", JSON))


class ChainOpened(Entry, kind="chain.opened"):
    chain: str


class ChainClosed(Entry, kind="chain.closed"):
    chain: str
    length: int
    hash: Digest


def register_of(tenant: str) -> str:
    return f"tenant:{tenant}"


def record(tx: Tx, keys: Keyring, tenant: str, entry: Entry, *, by: Caller | None = None) -> None:
    """Add to a tenant's chain. Every writer in the tenant waits for this lock, so take it last."""
    chains.create(tx, tenant, register_of(tenant))
    with chains.extend(tx, keys, register_of(tenant)) as chain:
        chain.append(entry, by)
    if entry.kind in _RESTORE_LOG_KINDS:
        restore_log.note(tx, tenant, entry.kind, entry.model_dump(mode="json"))
    elif entry.kind == "erasure.begun":
        restore_log.note(tx, tenant, entry.kind, _with_receipt(tx, entry.model_dump(mode="json")))
    elif isinstance(entry, ChainClosed) and entry.chain.startswith("ers_"):
        (statement,) = chains.read(tx, entry.chain, entry.length, entry.hash)
        restore_log.note(tx, tenant, statement.entry.kind, statement.entry.model_dump(mode="json"))


def record_act(tx: Tx, keys: Keyring, entry: Entry) -> None:
    """Record an administrative act of the caller's."""
    record(tx, keys, tx.caller.tenant, entry, by=tx.caller)


def record_closing(chain: Chain, keys: Keyring) -> None:
    """State that a chain is complete as it now stands."""
    record(chain.tx, keys, chain.tenant, _closed(chain))


def list_run(chain: Chain, keys: Keyring, *, ended: bool) -> None:
    """State that a run's chain has been begun, or is complete, once the rest of the transaction has been written."""
    chain.tx.write_last(_list_runs, (keys, chain.tenant, _closed(chain) if ended else ChainOpened(chain=chain.id)))


def _closed(chain: Chain) -> ChainClosed:
    assert chain.hash is not None
    return ChainClosed(chain=chain.id, length=chain.length, hash=chain.hash)


def _list_runs(tx: Tx, listed: list[tuple[Keyring, str, ChainOpened | ChainClosed]]) -> None:
    for keys, tenant, entry in listed:
        record(tx, keys, tenant, entry)


def _with_receipt(tx: Tx, begun: dict[str, Any]) -> dict[str, Any]:
    """Adds the erasure's row and sources, from which a restore can finish it. They hold only ids and numbers."""
    row = tx.execute(select(_ERASURES).where(_ERASURES.c.id == begun["erasure"])).one()
    sources = tx.execute(select(erased_sources.c.source).where(erased_sources.c.erasure == row.id)).scalars().all()
    return begun | {"requester": row.requester, "progress": row.progress, "sources": sources}

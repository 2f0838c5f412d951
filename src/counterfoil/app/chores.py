"""The periodic work of every worker. To add some, add a line."""

from collections.abc import Iterator
from functools import partial

from sqlalchemy import select

from counterfoil.app.dispatch import dispatch
from counterfoil.app.services import Wiring
from counterfoil.erasure.retention import expire
from counterfoil.erasure.verification import finish_deferred
from counterfoil.events.intake.deletion import apply_retention
from counterfoil.identity.tables import tenants
from counterfoil.journal import outbox, restore_log
from counterfoil.kernel.caller import Local
from counterfoil.knowledge import contract as knowledge
from counterfoil.memory.embedding_backfill import embed_pending
from counterfoil.workers import schedules
from counterfoil.workers.chores import Chore

EMBEDDING_BATCH = 256


def chores(wiring: Wiring) -> list[Chore]:
    return [
        Chore("schedules", 5, lambda: schedules.fire_due(wiring.runtime)),
        # Each chore has a thread of its own, so a consumer that hangs holds up no other topic.
        *(Chore(f"outbox {topic}", 3, partial(_drain, wiring, topic)) for topic in wiring.consumers),
        Chore("ledger", 5, restore_log.Mirror(wiring.stores.values(), wiring.ledger_file).catch_up),
        Chore("embeddings", 10, lambda: _embed(wiring)),
        Chore("intake", 300, lambda: apply_retention(wiring.intake, wiring.folder)),
        Chore("memory embeddings", 10, lambda: embed_pending(wiring.store, wiring.indexes, wiring.embedders)),
        Chore("erasures", 30, lambda: finish_deferred(wiring.store, wiring.keys, wiring.folder)),
        Chore("retention", 600, lambda: expire(wiring.store, wiring.keys, wiring.folder)),
    ]


def _drain(wiring: Wiring, topic: str) -> int:
    return outbox.drain(wiring.store, {topic: wiring.consumers[topic]})


def _embed(wiring: Wiring) -> bool:
    if wiring.folder.settings().embeddings is None:
        return False
    done = [dispatch(wiring, each, knowledge.EMBED, {"limit": EMBEDDING_BATCH}) for each in _operators(wiring)]
    return any(each.embedded for each in done)


def _operators(wiring: Wiring) -> Iterator[Local]:
    with wiring.store.read() as tx:
        names: list[str] = list(tx.execute(select(tenants.c.tenant)).scalars())
    return (Local(tenant=name) for name in names)

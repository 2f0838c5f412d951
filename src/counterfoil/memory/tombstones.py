"""Tombstones: keyed hashes of forgotten memories, by which an import skips them."""

import hmac
from collections.abc import Callable, Collection

from sqlalchemy import select

from counterfoil.journal.keys import Keyring
from counterfoil.journal.tables import erased_sources
from counterfoil.store.queries import batches
from counterfoil.store.transactions import Tx


def namer(keys: Keyring) -> Callable[[str, str], str]:
    """A function from an owner and an identity to a tombstone's name. It is keyed, so a name confirms no guess."""
    key = hmac.digest(keys.signer().private_bytes_raw(), b"counterfoil memory tombstone", "sha256")
    return lambda owner, identity: "tmb_" + hmac.digest(key, f"{owner} {identity}".encode(), "sha256").hex()[:32]


def erased_among(tx: Tx, names: Collection[str]) -> set[str]:
    """`names` are those of tombstones, or memories' ids."""
    ours = select(erased_sources.c.source).where(erased_sources.c.tenant == tx.caller.tenant)
    found = (tx.execute(ours.where(erased_sources.c.source.in_(batch))).scalars() for batch in batches(names))
    return {name for batch in found for name in batch}

"""The operations on keys and checkpoints."""

from sqlalchemy import select

from counterfoil.journal.chains import sealed_head
from counterfoil.journal.contract import Checkpoint, PublicKeys, TrustKey
from counterfoil.journal.entries import Entry
from counterfoil.journal.keys import Keyring, key_id, to_pem
from counterfoil.journal.tables import chains
from counterfoil.journal.tenant_chain import catch_up, record_act, register_of
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.errors import NotFound
from counterfoil.store.transactions import Store, Tx


class KeyRotated(Entry, kind="key.rotated"):
    key: str


class KeyTrusted(Entry, kind="key.trusted"):
    key: str


def public(keys: Keyring) -> PublicKeys:
    keys.signer()  # An auditor can be given the key before anything has been signed with it.
    return PublicKeys(ids=keys.trusted(), pem=to_pem(keys.trusted()))


def rotate(tx: Tx, keys: Keyring) -> PublicKeys:
    keys.rotate()
    record_act(tx, keys, KeyRotated(key=key_id(keys.signer().public_key())))
    return public(keys)


def trust(tx: Tx, keys: Keyring, request: TrustKey) -> PublicKeys:
    keys.trust(request.id)
    record_act(tx, keys, KeyTrusted(key=request.id))
    return public(keys)


def checkpoint(store: Store, keys: Keyring, caller: Caller) -> Checkpoint:
    """It covers every start and end of a run that was committed before it was asked for."""
    catch_up(store, keys, caller.tenant)
    with store.read() as tx:
        row = tx.execute(select(chains).where(chains.c.id == register_of(caller.tenant))).first()
    if row is None:
        raise NotFound("nothing_recorded", "Nothing has been recorded yet.", "Take a checkpoint after the first run.")
    sealed_head(row)
    return Checkpoint.model_validate_json(row.seal)

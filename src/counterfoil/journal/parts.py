"""Content that can be erased while the entries that refer to it still verify."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from sqlalchemy import select

from counterfoil.journal.entries import PartRef, damaged
from counterfoil.journal.tables import parts
from counterfoil.kernel.digests import digest
from counterfoil.kernel.errors import Corrupt
from counterfoil.kernel.ids import new_id
from counterfoil.store.queries import batches
from counterfoil.store.transactions import Tx

SALT_BYTES = 16


@dataclass(frozen=True, slots=True)
class Part:
    ref: PartRef
    salt: bytes
    content: bytes
    """UTF-8, so that an export can be read as it is."""

    @classmethod
    def of(cls, content: bytes) -> Self:
        salt = secrets.token_bytes(SALT_BYTES)
        return cls(PartRef(part=new_id("prt"), digest=digest(salt, content)), salt, content)

    @classmethod
    def checked(cls, ref: PartRef, salt: bytes, content: bytes) -> Self:
        # Without a fixed length, bytes could move between salt and content and leave the digest as it was.
        if len(salt) != SALT_BYTES or digest(salt, content) != ref.digest:
            raise damaged(f"Part {ref.part} does not match its digest.")
        return cls(ref, salt, content)


@dataclass(frozen=True, slots=True)
class Erased:
    """What is left of a part: the chain that records its erasure."""

    by: str


@dataclass(frozen=True, slots=True)
class Damaged:
    """Stands for a part that was changed or removed behind the journal's back."""

    problem: str


def read_parts(tx: Tx, tenant: str, refs: Iterable[PartRef]) -> dict[str, Part | Erased | Damaged]:
    """Each part by its id, checked against its digest. One that is damaged does not keep the others from being read."""
    wanted = {ref.part: ref for ref in refs}
    found: dict[str, Part | Erased | Damaged] = {}
    for batch in batches(wanted):
        for row in tx.execute(select(parts).where(parts.c.id.in_(batch), parts.c.tenant == tenant)):
            if row.erased_by is not None and row.content is None:
                found[row.id] = Erased(row.erased_by)
                continue
            try:
                found[row.id] = Part.checked(wanted[row.id], _bytes(row.salt), _bytes(row.content))
            except Corrupt as error:
                found[row.id] = Damaged(error.message)
    return found | {id: Damaged(f"Part {id} is missing, and no erasure names it.") for id in wanted if id not in found}


def load_parts(tx: Tx, tenant: str, refs: Iterable[PartRef]) -> dict[str, Part | Erased]:
    """As `read_parts`, but raises `Corrupt` if any is damaged."""
    whole = {}
    for id, part in read_parts(tx, tenant, refs).items():
        if isinstance(part, Damaged):
            raise damaged(part.problem)
        whole[id] = part
    return whole


def _bytes(stored: object) -> bytes:
    """SQLite keeps whatever it is given, so a column that was edited by hand may hold text."""
    return stored if isinstance(stored, bytes) else str(stored).encode()

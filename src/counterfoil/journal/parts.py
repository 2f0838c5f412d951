"""Content that can be erased while the entries that refer to it still verify. Only this module touches it."""

import base64
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import ColumnElement, Select, bindparam, select

from counterfoil.journal.entries import PartRef, damaged
from counterfoil.journal.tables import lineage, parts
from counterfoil.kernel.digests import digest
from counterfoil.kernel.errors import Corrupt
from counterfoil.kernel.ids import new_id
from counterfoil.store.prepared_statements import Prepared, PreparedIn
from counterfoil.store.transactions import Tx

SALT_BYTES = 16
_INSERT = Prepared(parts.insert())
_INSERT_LINEAGE = Prepared(lineage.insert())
_ERASED = PreparedIn(
    select(parts.c.id).where(parts.c.tenant == bindparam("of"), parts.c.erased_by.is_not(None)), parts.c.id
)
_READ = PreparedIn(select(parts).where(parts.c.tenant == bindparam("of")), parts.c.id)


@dataclass(frozen=True, slots=True)
class Part:
    ref: PartRef
    salt: bytes
    content: bytes
    """UTF-8, so that an export can be read as it is, unless its reference has a media type."""

    @classmethod
    def of(cls, content: bytes, media_type: str | None = None) -> Self:
        salt = secrets.token_bytes(SALT_BYTES)
        return cls(PartRef(part=new_id("prt"), digest=digest(salt, content), media_type=media_type), salt, content)

    @classmethod
    def checked(cls, ref: PartRef, salt: bytes, content: bytes) -> Self:
        # Without a fixed length, bytes could move between salt and content and leave the digest as it was.
        if len(salt) != SALT_BYTES or digest(salt, content) != ref.digest:
            raise damaged(f"Part {ref.part} does not match its digest.")
        return cls(ref, salt, content)

    @property
    def as_text(self) -> bytes:
        """Its content as a request or an export has it: in base64 if it is not text."""
        return base64.b64encode(self.content) if self.ref.media_type else self.content


@dataclass(frozen=True, slots=True)
class Erased:
    """What is left of a part: the chain that records its erasure."""

    by: str


@dataclass(frozen=True, slots=True)
class Damaged:
    """Stands for a part that was changed or removed behind the journal's back."""

    problem: str


def write_parts(tx: Tx, tenant: str, chain: str, new: Iterable[tuple[Part, str, Iterable[str]]]) -> None:
    """Store parts, each given with its owner and with the ids of what it was made from."""
    rows, origins = [], []
    for part, owner, sources in new:
        place = {"id": part.ref.part, "tenant": tenant, "owner": owner, "chain": chain}
        rows.append({**place, "salt": part.salt, "content": part.content})
        origins += [{"tenant": tenant, "source": source, "part": part.ref.part} for source in set(sources)]
    if rows:
        tx.run(_INSERT, rows)
    if origins:
        tx.run(_INSERT_LINEAGE, origins)


def destroy_content(tx: Tx, tenant: str, ids: Collection[str], erasure: str) -> list[str]:
    """Returns the ids of those that were still there."""
    intact = parts.update().where(parts.c.erased_by.is_(None), parts.c.tenant == tenant, parts.c.id.in_(ids))
    return sorted(tx.execute(intact.values(salt=None, content=None, erased_by=erasure).returning(parts.c.id)).scalars())


def with_unchecked_content(query: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    """A query of parts, with their `content` too. It is for a search or a copy that no entry has a digest of."""
    return query.add_columns(parts.c.content)


def has_content(content: bytes) -> ColumnElement[bool]:
    return parts.c.content == content


def erased_among(tx: Tx, tenant: str, ids: Collection[str]) -> set[str]:
    """Which of these parts are erased. It reads no content."""
    return {row.id for row in tx.run_in(_ERASED, ids, {"of": tenant})}


def read_parts(tx: Tx, tenant: str, refs: Iterable[PartRef]) -> dict[str, Part | Erased | Damaged]:
    """Each part by its id, checked against its digest. One that is damaged does not keep the others from being read."""
    wanted = {ref.part: ref for ref in refs}
    found: dict[str, Part | Erased | Damaged] = {}
    for row in tx.run_in(_READ, wanted, {"of": tenant}):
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

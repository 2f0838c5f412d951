"""A tenant's volume of immutable, content-addressed objects. They hold no user's text, and are never erased.

A history is an object with one JSON value on each line, which may refer to parts. It is stored as a patch on the one
before it, so a thread takes room in proportion to its length, and it is read, hashed and exported whole.
"""

import json
from collections.abc import Iterable, Sequence

from sqlalchemy import bindparam, select

from counterfoil.journal.entries import ObjectRef, PartRef, damaged, references
from counterfoil.journal.tables import objects
from counterfoil.kernel import patches
from counterfoil.kernel.digests import digest
from counterfoil.store.prepared_statements import Prepared, insert_if_absent
from counterfoil.store.transactions import Tx

_HISTORIES = "histories/"
_STORE = insert_if_absent(objects)
_LOAD = Prepared(
    select(objects.c.content).where(objects.c.tenant == bindparam("volume"), objects.c.path == bindparam("name"))
)


def reference(tenant: str, folder: str, version: int, content: bytes) -> ObjectRef:
    address = digest(content)
    path = f"{folder}/{address.removeprefix('sha256:')}"
    return ObjectRef(volume=tenant, path=path, version=version, digest=address, size=len(content))


def publish(tx: Tx, folder: str, version: int, content: bytes) -> ObjectRef:
    """Equal content is stored once."""
    return _store(tx, reference(tx.caller.tenant, folder, version, content), content)


def publish_history(tx: Tx, conversation: str, lines: Sequence[bytes], base: ObjectRef | None) -> ObjectRef:
    """`base` is an earlier history of the same conversation, with which this one shares lines."""
    ref = reference(tx.caller.tenant, _HISTORIES + conversation, 1, b"\n".join(lines))
    patch = patches.diff(load_object(tx, base).split(b"\n") if base else [], lines, key=bytes)
    pieces = (b"%d %d" % piece if isinstance(piece, tuple) else piece for piece in patch)
    return _store(tx, ref, b"\n".join([_name(base.path) if base else b"", *pieces]))


def load_object(tx: Tx, ref: ObjectRef) -> bytes:
    """The object's bytes, checked against its reference."""
    if is_history(ref):
        return check_object(ref, _patched(tx, ref))
    rows = tx.run(_LOAD, {"volume": ref.volume, "name": ref.path})
    return check_object(ref, rows[0].content if rows else None)


def check_object(ref: ObjectRef, content: object) -> bytes:
    if content is None:
        raise damaged(f"The object {ref.path} is missing.")
    if not isinstance(content, bytes) or len(content) != ref.size or digest(content) != ref.digest:
        raise damaged(f"The object {ref.path} does not match its digest.")
    return content


def is_history(ref: ObjectRef) -> bool:
    return ref.path.startswith(_HISTORIES)


def parts_in(lines: Iterable[bytes]) -> list[PartRef]:
    """The parts that these lines of a history refer to."""
    return [ref for line in lines for ref in references(json.loads(line)) if isinstance(ref, PartRef)]


def _store(tx: Tx, ref: ObjectRef, stored: bytes) -> ObjectRef:
    tx.run(_STORE, {"tenant": ref.volume, "path": ref.path, "content": stored})
    return ref


def _name(path: str) -> bytes:
    return path.rpartition("/")[2].encode()


def _patched(tx: Tx, ref: ObjectRef) -> bytes | None:
    """A patch is its base's name, then a line for each piece: a new line of the history, or a range of the base."""
    folder = ref.path.rpartition("/")[0]
    beside = select(objects.c.path, objects.c.content).where(
        objects.c.tenant == ref.volume, objects.c.path >= f"{folder}/", objects.c.path <= f"{folder}/~"
    )
    stored = {_name(row.path): row.content for row in tx.execute(beside)}
    name, newest_first = _name(ref.path), []
    while name:
        if not isinstance(content := stored.pop(name, None), bytes):
            return None
        name, *pieces = content.split(b"\n")
        newest_first.append(pieces)
    lines: list[bytes] = []
    for pieces in reversed(newest_first):
        lines = patches.apply(lines, map(_piece, pieces))
    return b"\n".join(lines)


def _piece(written: bytes) -> patches.Range | bytes:
    start, _, end = written[:24].partition(b" ")
    return (int(start), int(end)) if start.isdigit() and end.isdigit() else written

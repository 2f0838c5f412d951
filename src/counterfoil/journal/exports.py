"""Exports a chain as a file, and verifies one with no database. docs/proof.md specifies the format."""

import base64
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from counterfoil.journal import chains
from counterfoil.journal.entries import ObjectRef, PartRef, damaged
from counterfoil.journal.objects import check_object, is_history, load_object, parts_in
from counterfoil.journal.parts import Erased, Part, load_parts
from counterfoil.journal.verification import Checked, check_erased, check_seal, referred_to
from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Corrupt
from counterfoil.store.transactions import Tx

FORMAT = "counterfoil-export"
VERSION = 2
"""Version 2 adds histories and attachments. An export with neither is version 1, so that any verifier reads it."""


def export(tx: Tx, chain: str) -> tuple[list[bytes], int]:
    """The lines of a chain's export, and how many of them are its entries."""
    lines, entries, tenant = _chain_lines(tx, chain)
    refs = referred_to(entries)
    contents = {ref: load_object(tx, ref) for ref in refs if isinstance(ref, ObjectRef)}
    refs = list(_with_histories(refs, contents))
    parts = load_parts(tx, tenant, [ref for ref in refs if isinstance(ref, PartRef)])
    erasures: dict[str, None] = {}
    for ref in refs:
        if isinstance(ref, ObjectRef):
            lines.append(_line(object=ref.path, content=contents[ref].decode()))
        elif isinstance(part := parts[ref.part], Erased):
            lines.append(_line(part=ref.part, erased_by=part.by))
            erasures[part.by] = None
        else:
            lines.append(_line(part=ref.part, salt=part.salt.hex(), **{_field_for(ref): part.as_text.decode()}))
    lines += [line for erasure in erasures for line in _chain_lines(tx, erasure)[0]]
    return [_line(format=FORMAT, version=_version_for(refs)), *lines], len(entries)


def verify_export(text: str, trusted: Collection[str] | None) -> Checked:
    """Raises `Corrupt`, naming the line, at the first thing that is not as it was sealed.

    With `trusted` as `None`, any key will do, which proves only that the export agrees with itself.
    """
    reader = _Reader(text.rstrip().split("\n") if text.strip() else [])
    try:
        header = reader.take("the header", "format", "version")
        if header["format"] == FORMAT and isinstance(header["version"], int) and header["version"] > VERSION:
            message = f"The export is of version {header['version']}, which this release cannot read."
            raise Corrupt("unknown_export", message, "Upgrade Counterfoil.")
        if _line(**header) not in (_line(format=FORMAT, version=version) for version in range(1, VERSION + 1)):
            raise damaged("This is not the header of a Counterfoil export.")
        checked = reader.chain(trusted, None)
        if header["version"] != _version_for(referred_to(checked.entries)):
            raise damaged("The header does not give the version that these entries call for.")
        erased = dict(reader.contents(checked))
        erasures = {by: reader.chain(trusted, by) for by in dict.fromkeys(erased.values())}
        for part, by in erased.items():
            check_erased(part, checked.head.tenant, erasures[by])
        reader.end()
    except (ValueError, RecursionError, TypeError, KeyError):  # Anyone can seal anything with a key of their own.
        raise damaged(f"Line {reader.number}: an entry holds a malformed reference or erasure.") from None
    except Corrupt as error:
        raise Corrupt(error.code, f"Line {reader.number}: {error.message}", error.hint) from None
    checked.erased_parts = len(erased)
    checked.keys.update(key for erasure in erasures.values() for key in erasure.keys)
    return checked


@dataclass
class _Reader:
    """An export has exactly one order and one spelling, so anything moved, added or respelled is noticed."""

    lines: list[str]
    number: int = 0

    def chain(self, trusted: Collection[str] | None, expected: str | None) -> Checked:
        head, key = check_seal(self.take("a seal", "seal")["seal"], expected or "the export", trusted)
        if expected not in (None, head.chain):
            raise damaged(f"The seal of {expected} should be here.")
        written = (self.take(f"entry {seq} of {head.chain}", "entry")["entry"] for seq in range(1, head.length + 1))
        return Checked(head, chains.linked(head.chain, written, head.length, head.hash), {key})

    def contents(self, checked: Checked) -> Iterator[tuple[str, str]]:
        """Check the line for each reference in turn. Yields each erased part, with its erasure."""
        contents = checked.objects
        for ref in _with_histories(referred_to(checked.entries), contents):
            if isinstance(ref, ObjectRef):
                line = self.take(f"the object {ref.path}", "object", "content", first=ref.path)
                contents[ref] = check_object(ref, line["content"].encode("utf-8", "surrogatepass"))
            elif '"erased_by"' in self._peek() and '"salt"' not in self._peek():
                yield ref.part, self.take(f"part {ref.part}", "part", "erased_by", first=ref.part)["erased_by"]
            else:
                line = self.take(f"part {ref.part}", "part", "salt", _field_for(ref), first=ref.part)
                salt = bytes.fromhex(line["salt"]) if re.fullmatch("[0-9a-f]{32}", line["salt"]) else b""
                written = line[_field_for(ref)].encode("utf-8", "surrogatepass")
                if Part.checked(ref, salt, _from_base64(written) if ref.media_type else written).as_text != written:
                    raise damaged(f"Part {ref.part} is not spelt as it was exported.")

    def take(self, what: str, *fields: str, first: str | None = None) -> dict[str, Any]:
        text = self._peek()
        self.number += 1
        if not text:
            raise damaged(f"The export ends where {what} should be.")
        try:
            line = jsontext.decode(text, max_depth=1)
        except jsontext.BadJson:
            raise damaged(f"This should be {what}, but is not a whole line of an export.") from None
        shaped = isinstance(line, dict) and tuple(line) == fields and _line(**line) == text.encode("utf-8", "replace")
        if not shaped or any(not isinstance(line[field], str) for field in fields if field != "version"):
            raise damaged(f"This should be {what}.")
        if first not in (None, line[fields[0]]):
            raise damaged(f"This should be {what}.")
        return dict(line)

    def end(self) -> None:
        if self._peek():
            self.number += 1
            raise damaged("Nothing that was sealed refers to this line.")

    def _peek(self) -> str:
        while self.number < len(self.lines) and not self.lines[self.number].strip():
            self.number += 1
        return self.lines[self.number] if self.number < len(self.lines) else ""


def _with_histories(
    refs: Sequence[PartRef | ObjectRef], contents: Mapping[ObjectRef, bytes]
) -> Iterator[PartRef | ObjectRef]:
    """`refs`, then the other parts that their histories refer to. `contents` is not read until `refs` are used up."""
    yield from refs
    histories = [contents[ref] for ref in refs if isinstance(ref, ObjectRef) and is_history(ref)]
    listed, named = parts_in(line for history in histories for line in history.split(b"\n")), set(refs)
    yield from (ref for ref in dict.fromkeys(listed) if ref not in named)


def _field_for(ref: PartRef) -> str:
    return "base64" if ref.media_type else "content"


def _from_base64(written: bytes) -> bytes:
    try:
        return base64.b64decode(written)
    except ValueError:
        return b""


def _version_for(refs: Sequence[PartRef | ObjectRef]) -> int:
    return 2 if any(is_history(ref) if isinstance(ref, ObjectRef) else ref.media_type for ref in refs) else 1


def _chain_lines(tx: Tx, chain: str) -> tuple[list[bytes], list[dict[str, Any]], str]:
    row = chains.chain_row(tx, chain)
    head, _ = chains.sealed_head(row)
    written = chains.bodies(tx, chain)
    entries = chains.linked(chain, written, head.length, head.hash)
    return [_line(seal=row.seal), *(_line(entry=body) for body in written)], entries, head.tenant


def _line(**fields: object) -> bytes:
    return jsontext.encode(fields)

"""Reads and caches the parts that a run's entries refer to."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from counterfoil.journal.entries import PartRef, damaged
from counterfoil.journal.parts import Damaged, Erased, Part, read_parts
from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Conflict
from counterfoil.runs.state.entries import Value
from counterfoil.store.transactions import Tx

ERASED = "[erased]"
DAMAGED = "[damaged]"


class ContentErased(Conflict):
    def __init__(self) -> None:
        super().__init__("content_erased", "Content that this needs has been erased.", "Start a new run instead.")


class Contents:
    """Every part of a run holds JSON, but for an assistant's fragment, which only its wire format can read.

    A damaged part is an error only to whoever needs that part's content, so a list that shows it still works.
    """

    def __init__(self, tx: Tx, tenant: str, cache: dict[str, Part | Erased] | None = None) -> None:
        self._tx = tx
        self._tenant = tenant
        self._cache = {} if cache is None else cache
        self._damaged: dict[str, str] = {}

    def fetch(self, refs: Iterable[PartRef | None]) -> None:
        """Read many parts in one query, ahead of their use."""
        if missing := [ref for ref in refs if ref and ref.part not in self._cache and ref.part not in self._damaged]:
            for id, part in read_parts(self._tx, self._tenant, missing).items():
                if isinstance(part, Damaged):
                    self._damaged[id] = part.problem
                else:
                    self._cache[id] = part

    def damage(self, refs: Sequence[PartRef | None]) -> str | None:
        """What is wrong with the first of these parts that is damaged, if any is."""
        self.fetch(refs)
        return next((self._damaged[ref.part] for ref in refs if ref and ref.part in self._damaged), None)

    def add(self, part: Part) -> PartRef:
        self._cache[part.ref.part] = part
        return part.ref

    def erased(self, ref: PartRef) -> bool:
        self.fetch([ref])
        return isinstance(self._cache.get(ref.part), Erased)

    def part(self, ref: PartRef) -> Part:
        """Raises `ContentErased` if it is gone, and `Corrupt` if it is damaged."""
        if problem := self.damage([ref]):
            raise damaged(problem)
        if isinstance(part := self._cache[ref.part], Erased):
            raise ContentErased
        return part

    def json(self, ref: PartRef) -> Any:
        return json.loads(self.part(ref).content)

    def shown(self, ref: PartRef | None, erased: Any = ERASED) -> Any:
        """For a view, in which content that is erased or damaged is a fact to show. `erased` stands in for either."""
        if self.damage([ref]):
            return DAMAGED if erased == ERASED else erased
        return None if ref is None else erased if self.erased(ref) else self.json(ref)

    def value(self, value: Value | None) -> Any:
        if value is None or self.erased(value.text) or self.damage([value.text]):
            return value and self.shown(value.text)
        text = self.json(value.text)
        return json.loads(text) if value.structured else text


def as_text(result: Any) -> tuple[str, bool]:
    """A result as the model reads it, and whether that is JSON. Raises `ValueError` if JSON cannot carry it."""
    if isinstance(result, str):
        return result, False
    try:
        return jsontext.encode(result).decode(), True
    except TypeError:
        return jsontext.encode(to_jsonable_python(result)).decode(), True

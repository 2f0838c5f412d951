"""Looks for the words that are being erased in the runs that saw them, and in what those runs remembered."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Row, Select, select

from counterfoil.journal.parts import with_unchecked_content
from counterfoil.journal.tables import parts, retained
from counterfoil.kernel.attachments import media_type_of
from counterfoil.memory.records import searchable
from counterfoil.memory.tables import memories
from counterfoil.runs.storage.tables import runs
from counterfoil.store.queries import batches
from counterfoil.store.transactions import Tx

Found: TypeAlias = Row[*tuple[Any, ...]]
Content: TypeAlias = str | bytes

INTACT = select(parts.c.id, parts.c.chain, parts.c.owner).where(parts.c.erased_by.is_(None))
_CONTENT = with_unchecked_content(INTACT)


@dataclass
class Search:
    """Remembers each verdict, so that the reading can be done before the transaction that writers wait for.

    Parts are read as they are stored, with no check of their digests: a damaged copy is still a copy.
    """

    repeats: Callable[[Content, Content], bool] | None = None
    """Whether some content gives the words away, given the prompt of its run."""
    makers: Collection[str] = ()
    """The runs that the words came from. There the prompt is no excuse."""
    verdicts: dict[str, bool] = field(default_factory=dict)
    _prompts: dict[str, Content] = field(default_factory=dict)

    def parts_in(self, tx: Tx, run_ids: Collection[str]) -> list[Found]:
        if self.repeats is None:
            return []
        listed = list(where_in(tx, INTACT, parts.c.chain, run_ids))
        for part in where_in(tx, _CONTENT, parts.c.id, [each.id for each in listed if each.id not in self.verdicts]):
            self.verdicts[part.id] = self._judge(tx, _words_in(part), part.chain)
        return [part for part in listed if self.verdicts.get(part.id)]

    def is_in(self, tx: Tx, memory: Found) -> bool:
        if memory.id not in self.verdicts:
            self.verdicts[memory.id] = self._judge(tx, searchable(memory._mapping), memory.origin)
        return self.verdicts[memory.id]

    def _judge(self, tx: Tx, content: Content, run: str) -> bool:
        if self.repeats is None:
            return False
        if run not in self._prompts:
            self._prompts[run] = prompt_of(tx, run)
        return self.repeats(content, self._prompts[run]) or (run in self.makers and self.repeats(content, ""))


def prompt_of(tx: Tx, run: str) -> Content:
    return content_of(tx, tx.execute(select(runs.c.prompt).where(runs.c.id == run)).scalar_one()["part"])


def content_of(tx: Tx, part: str) -> Content:
    """Empty if it is erased or missing."""
    found = tx.execute(_CONTENT.where(parts.c.id == part)).first()
    return (found and found.content) or ""


def own_copies(tx: Tx, says_it: Callable[[Content], bool]) -> dict[str, str]:
    """Each of the caller's memories and parts that has the words, and where. To look at others' would reveal them."""
    theirs = tx.execute(select(memories.c.id, memories.c.text).where(memories.c.owner == tx.caller.id))
    found = {each.id: each.id for each in theirs if says_it(each.text)}
    in_runs = _CONTENT.join_from(runs, parts, parts.c.chain == runs.c.id).where(runs.c.owner == tx.caller.id)
    read = tx.execute(in_runs.execution_options(yield_per=200))
    return found | {each.id: each.chain for each in read if says_it(_words_in(each))}


def retained_copies(tx: Tx, says_it: Callable[[Content], bool]) -> set[str]:
    """A server keeps some requests and replies for a while, in case they have to be said again."""
    theirs = (retained.c.tenant == tx.caller.tenant, retained.c.owner == tx.caller.id)
    kept = _CONTENT.join_from(retained, parts, parts.c.id == retained.c.part).where(*theirs)
    return {part.id for part in tx.execute(kept) if says_it(part.content or "")}


def _words_in(part: Found) -> Content:
    """An image or a PDF has none that a search could find, and its bytes would take long to go through."""
    content: Content = part.content or ""
    return "" if isinstance(content, bytes) and media_type_of(content) else content


def where_in(
    tx: Tx, query: Select[*tuple[Any, ...]], key: ColumnElement[str], values: Collection[str]
) -> Iterator[Found]:
    for batch in batches(values):
        yield from tx.execute(query.where(key.in_(batch)))

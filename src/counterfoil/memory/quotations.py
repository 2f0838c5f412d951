"""Keeps a memory that quotes a document from being recalled by a user who may no longer read that document."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from counterfoil.memory.records import MemoryRow, searchable
from counterfoil.search.quotation import QuotationMatcher
from counterfoil.store.transactions import Tx


class Documents(Protocol):
    """What memory needs to know of runs and the knowledge base, which it may not import."""

    def given_to(self, tx: Tx, run: str) -> set[str]:
        """The revisions that a run's conversation has been given text from."""

    def has_read_untrusted(self, tx: Tx, run: str) -> bool: ...

    def withdrawn(self, tx: Tx, revisions: Collection[str]) -> set[str]:
        """Those whose document has since been removed, or closed to the caller."""

    def wording(self, tx: Tx, revisions: Collection[str]) -> QuotationMatcher: ...


class Withdrawn(NamedTuple):
    revisions: set[str]
    rows: list[int]
    """Of the records that quote one of those revisions."""


def withdrawn_among(tx: Tx, documents: Documents, found: Sequence[MemoryRow]) -> Withdrawn:
    revisions = documents.withdrawn(tx, {revision for each in found for revision in each.revisions or ()})
    wording = documents.wording(tx, revisions)
    suspects = (each for each in found if revisions.intersection(each.revisions or ()))
    return Withdrawn(revisions, [each.row for each in suspects if wording.quoted_in(searchable(each._mapping))])

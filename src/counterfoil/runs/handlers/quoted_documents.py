"""Tells memory which documents a run could have quoted, and which of them its owner may still read."""

from collections.abc import Collection

from counterfoil.knowledge import withdrawn_documents
from counterfoil.runs.conversation.exposure import revisions_given
from counterfoil.runs.storage.run_tree import run_row
from counterfoil.search.quotation import QuotationMatcher
from counterfoil.store.transactions import Tx


class QuotableDocuments:
    """Implements `memory.quotations.Documents`."""

    def given_to(self, tx: Tx, run: str) -> set[str]:
        return revisions_given(tx, run)

    def has_read_untrusted(self, tx: Tx, run: str) -> bool:
        return bool(run_row(tx, run).untrusted)

    def withdrawn(self, tx: Tx, revisions: Collection[str]) -> set[str]:
        return withdrawn_documents.withdrawn(tx, tx.caller, revisions)

    def wording(self, tx: Tx, revisions: Collection[str]) -> QuotationMatcher:
        return QuotationMatcher(withdrawn_documents.texts_of(tx, revisions))

    def quoted_by(self, tx: Tx, run: str, text: str) -> list[str]:
        """The revisions, of those that a run was given, that `text` quotes."""
        return sorted(id for id in self.given_to(tx, run) if self.wording(tx, [id]).quoted_in(text))

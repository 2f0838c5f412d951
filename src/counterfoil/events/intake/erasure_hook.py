"""Erases a user's proposals, and erases them again when an older backup is restored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.events.intake import deletion
from counterfoil.journal.restore_log_file import Note
from counterfoil.kernel.errors import Error, Unavailable
from counterfoil.store.transactions import Store, Tx


@dataclass(frozen=True)
class ProposalErasure:
    intake: Store

    def count(self, user: str) -> Counter[str]:
        return Counter(proposals=deletion.count_of(self.intake, user))

    def erase(self, tenant: str, user: str) -> Error | None:
        if deletion.erase_owner(self.intake, tenant, user):
            return None
        message = "Their proposals are deleted, but the intake store could not be compacted. Nothing else was erased."
        return Unavailable("intake_not_compacted", message, "Close whatever is reading that store, and try again.")

    def reapply(self, tx: Tx, notes: Sequence[Note]) -> None:
        for note in notes:
            if note.erased_user:
                deletion.delete_all_of(tx, note.tenant, note.erased_user)
            elif note.kind == deletion.PROPOSALS_ERASED:
                deletion.delete_all_of(tx, note.tenant, note.data["owner"])
            elif note.kind == deletion.PROPOSAL_WITHDRAWN:
                deletion.withdraw_again(tx, note.tenant, note.data["proposal"], note.data["owner"])

"""The protocol by which `users erase` and `restore` reach an extension's store."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from counterfoil.journal.restore_log_file import Note
from counterfoil.kernel.errors import Error
from counterfoil.store.transactions import Tx


class ErasureHook(Protocol):
    def count(self, user: str) -> Counter[str]:
        """What the store holds of a user's, by kind, for the receipt."""

    def erase(self, tenant: str, user: str) -> Error | None:
        """Delete all of it. Returns an error if it may still be in the store's files. Safe to repeat."""

    def reapply(self, tx: Tx, notes: Sequence[Note]) -> None:
        """Repeat, in a backup's copy of the store, the erasures that were made after that backup."""

"""The protocol by which an extension gives answers evidence besides the documents."""

from typing import Protocol, TypeAlias

from counterfoil.answers.contract import Answer, Ask
from counterfoil.kernel.progress import Observer

Entries: TypeAlias = list[dict[str, str]]
"""Records that an answer may cite, each with `id`, `title`, `text` and `locator`."""


class EvidenceSource(Protocol):
    """Everyone who may ask can read it. A question about one collection does not use it."""

    def extend(self, found: Answer, request: Ask) -> Answer:
        """Add to the lookup engine's answer."""

    def entries(self, observe: Observer) -> Entries:
        """The records for an engine that uses a model."""

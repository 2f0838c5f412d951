"""The view of a difference between a run's pinned context and the project as it is now."""

from typing import Literal

from counterfoil.kernel.contract import View


class Change(View):
    kind: str
    """`instructions`, `skill`, `settings`, `tool` or `configuration`."""
    name: str
    change: Literal["added", "removed", "changed", "unreadable"]
    diff: str
    """A unified diff from what was pinned to what is there now, or why it cannot be read."""

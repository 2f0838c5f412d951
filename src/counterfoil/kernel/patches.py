"""Diffs and patches of lists. A patch is ranges of the old list, with new items in between."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Range: TypeAlias = tuple[int, int]
"""Half open, and counted from 0."""


def diff(old: Sequence[T], new: Iterable[T], key: Callable[[T], Hashable]) -> list[Range | T]:
    """Two items are the same if their keys are. No item may itself be a tuple."""
    places = {key(item): place for place, item in enumerate(old)}
    patch: list[Range | T] = []
    for item in new:
        place = places.get(key(item))
        if place is None:
            patch.append(item)
        elif patch and isinstance(last := patch[-1], tuple) and last[1] == place:
            patch[-1] = (last[0], place + 1)
        else:
            patch.append((place, place + 1))
    return patch


def apply(old: Sequence[T], patch: Iterable[Range | T]) -> list[T]:
    new: list[T] = []
    for piece in patch:
        new += old[piece[0] : piece[1]] if isinstance(piece, tuple) else [piece]
    return new

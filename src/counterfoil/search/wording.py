"""The text that is being erased, held in memory for just long enough to look for it."""

import re
from collections.abc import Sequence
from functools import cached_property

from counterfoil.search.analysis import query_terms
from counterfoil.store.compaction import SHORTEST, probes_of

_MOST_TEXTS = 500
_MOST_PROBED = 16
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|[nrt])")
_NOT_A_LETTER = re.compile(r"[\W_]+")
_SAYS_NOTHING = frozenset(query_terms("user users"))  # An agent begins most of its notes so.


class Wording:
    def __init__(self, texts: Sequence[str] = ()) -> None:
        """Of very many texts, an even sample is used. Lineage, not wording, is what finds the copies that we made."""
        self._texts = _sample(texts, _MOST_TEXTS)

    def __bool__(self) -> bool:
        return bool(self._letters)

    def quoted_in(self, content: str | bytes) -> bool:
        """Whether all of one of the texts is there, whatever its case, spacing, punctuation or JSON escapes."""
        letters = _letters_of(content if isinstance(content, str) else content.decode(errors="replace"))
        return any(each in letters for each in self._letters)

    def restated_in(self, text: str) -> bool:
        """Whether `text` and one of ours share more than half of the shorter one's words."""
        theirs = _terms_of(text)
        return any(2 * len(ours & theirs) > min(len(ours), len(theirs)) for ours in self._terms) or self.quoted_in(text)

    def probes(self) -> set[bytes]:
        return probes_of(_sample(self._texts, _MOST_PROBED))

    @cached_property
    def _letters(self) -> set[str]:
        return {letters for text in self._texts if len((letters := _letters_of(text)).encode()) >= SHORTEST}

    @cached_property
    def _terms(self) -> list[frozenset[int]]:
        return list(map(_terms_of, self._texts))


def _letters_of(text: str) -> str:
    return _NOT_A_LETTER.sub("", _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", text)).casefold()


def _terms_of(text: str) -> frozenset[int]:
    return frozenset(query_terms(text)) - _SAYS_NOTHING


def _sample(texts: Sequence[str], most: int) -> Sequence[str]:
    return texts[:: -(-len(texts) // most) or 1]

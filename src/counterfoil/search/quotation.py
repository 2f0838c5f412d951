"""Tells whether some content quotes a text. It is the one test of quotation, for erasure and for access alike."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np
import regex

from counterfoil.search.analyzer import STOP_WORDS, split_words
from counterfoil.search.posting_blocks import Array
from counterfoil.store.compaction import SHORTEST, probes_of

_WORD = 6
"""The weight of an ordinary word. A code weighs more, and one character of a script without spaces less."""
_RUN = 5 * _WORD
_SENTENCE = 3 * _WORD
_WHOLE_TEXT = 2 * _WORD
_MAX_PROBED_TEXTS = 16

_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|[nrt])")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_TOKEN = regex.compile(rf"{_UNSPACED}|[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+", regex.V1)
_CHARACTER_WEIGHTS = (
    (regex.compile(r"\p{Han}"), 3),
    (regex.compile(r"[\p{Hiragana}\p{Katakana}]"), 2),
    (regex.compile(_UNSPACED), 1),
)
_CODE = re.compile(r"(?!(?:19|20)\d\d$|\d+00$)(?=.*\d).{4,}|.*[b-df-hj-np-tv-xz]{7}.*")
_HEADING = re.compile(r"^#+ .*", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!?\u061f\u0964])\s+|(?<=[\u3002\uff01\uff1f])|\n\s*\n|\n(?=\s*[-*|\d])")
_STATES_SOMETHING = re.compile(r"\d|[.!?\u061f\u0964\u3002\uff01\uff1f]\W*$")
_COURTESIES = b"""anything assist contact else feel free further glad happy hello help here hesitate hi information just
    know let may more need no not now ok okay other please question questions regards sorry sure thank thanks today us
    very welcome yes"""
_COMMON = {word.decode() for word in (*STOP_WORDS, *_COURTESIES.split())}


class QuotationMatcher:
    """Some texts, held in memory for just long enough to look for them."""

    def __init__(self, texts: Sequence[str] = ()) -> None:
        self._texts = texts

    def __bool__(self) -> bool:
        return bool(len(self._runs) or self._short)

    def quoted_in(self, content: str | bytes) -> bool:
        """Whether `content` has a run of five significant words from one of the texts, or all of a shorter sentence.

        Case, punctuation, JSON escapes and common words make no difference.
        """
        if not self:
            return False
        sums, weights = _running_totals(telling_words(content))
        return _any_among(_runs_of(sums, weights), self._runs) or any(
            _any_among(sums[length:] - sums[:-length], known) for length, known in self._short.items()
        )

    def probes(self) -> set[bytes]:
        """Pieces of an even sample of the texts, to look for in a database's files."""
        return probes_of(self._texts[:: -(-len(self._texts) // _MAX_PROBED_TEXTS) or 1])

    @cached_property
    def _runs(self) -> Array:
        runs = [_runs_of(*_running_totals(telling_words(text))) for text in self._texts]
        return np.sort(np.concatenate([np.zeros(0, np.int64), *runs]))

    @cached_property
    def _short(self) -> dict[int, Array]:
        """The hashes of the sentences and texts that are too short to hold a run, by their number of words."""
        found = defaultdict(list)
        for piece, least in self._pieces():
            words = telling_words(piece)
            if least <= sum(map(_weight, words)) < _RUN and len(piece.encode(errors="replace")) >= SHORTEST:
                found[len(words)].append(list(map(hash, words)))
        return {length: np.sort(np.array(hashes, np.int64).sum(axis=1)) for length, hashes in found.items()}

    def _pieces(self) -> Iterator[tuple[str, int]]:
        """What counts if it is there whole, with the least that it must weigh. A heading only names a subject."""
        for text in self._texts:
            yield text, _WHOLE_TEXT if len(self._texts) > 1 else _WORD
            for sentence in sentences(_HEADING.sub("", text)):
                if _STATES_SOMETHING.search(sentence):
                    yield sentence, _SENTENCE


def sentences(text: str) -> list[str]:
    """Paragraphs, items of a list and rows of a table also count as sentences."""
    return _SENTENCE_END.split(text)


def telling_words(content: str | bytes) -> list[str]:
    """The words of a text or of its JSON, folded, without the common ones. Where there are no spaces, characters."""
    text = content if isinstance(content, str) else content.decode(errors="replace")
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    if text.isascii():
        words = b" ".join(split_words(text)).decode().split()
    else:
        words = _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())
    return [word for word in words if word not in _COMMON]


def is_code(word: str) -> bool:
    """Whether a word is unlikely to turn up by chance, as a PIN or a key is. A year or a round number is no code."""
    return _CODE.fullmatch(word) is not None


def _weight(word: str) -> int:
    if len(word) == 1:
        return _weight_of_character(word)
    return _WORD // 2 if len(word) == 2 and word.isascii() else _SENTENCE if is_code(word) else _WORD


@lru_cache(maxsize=8192)
def _weight_of_character(character: str) -> int:
    return next((weight for script, weight in _CHARACTER_WEIGHTS if script.match(character)), _WORD // 2)


def _running_totals(words: Sequence[str]) -> tuple[Array, Array]:
    """Of the words' hashes and of their weights, from zero. The difference of two totals stands for the run between."""
    weights = {word: _weight(word) for word in set(words)}
    return np.cumsum([0, *map(hash, words)], dtype=np.int64), np.cumsum([0, *map(weights.__getitem__, words)])


def _runs_of(sums: Array, weights: Array) -> Array:
    """The hash of the shortest run that weighs enough, from each word on."""
    ends = np.searchsorted(weights, weights + _RUN)
    ends = ends[ends < len(sums)]
    runs: Array = sums[ends] - sums[: len(ends)]
    return runs


def _any_among(wanted: Array, ordered: Array) -> bool:
    return bool(len(ordered) and (ordered.take(np.searchsorted(ordered, wanted), mode="clip") == wanted).any())

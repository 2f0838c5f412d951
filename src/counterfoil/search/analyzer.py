"""Tokenises and stems text into search terms. Each word is treated by its own script, so languages may mix."""

import hashlib
import unicodedata
from collections.abc import Iterator
from functools import partial

import regex
import Stemmer

from counterfoil.search.word_parts import inner_words

ROW_BITS = 16
"""A term is a 64-bit hash with this many low bits clear, which leaves room to sort a row number with it."""

INNER = 1
"""In `Analyzer.packed`, this bit marks a word inside a word, which adds nothing to the length of its text."""

_PREFIX = 5
_LONGEST_WORD = 128
_CACHED_WORDS = 500_000

# Splitting at ASCII punctuation is done on bytes, at the speed of C. Only a word not seen before meets a pattern.
_ASCII_FOLD = bytes(
    byte if byte > 127 else ord(chr(byte).lower() if chr(byte).isalnum() else " ") for byte in range(256)
)
_ASCII_SPLIT = bytes(byte if byte > 127 or chr(byte).isalnum() or byte in b"-_" else ord(" ") for byte in range(256))
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\u0640--\u200b]", regex.V1)
_IDEOGRAPHIC = r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}]&&[\p{L}\p{Nl}]]"
_UNSPACED = r"[[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]&&[\p{L}\p{M}]]"
_RUN = regex.compile(
    rf"(?P<ideographic>{_IDEOGRAPHIC}+)|(?P<unspaced>{_UNSPACED}+)|(?P<symbol>\p{{Extended_Pictographic}})"
    rf"|(?P<spaced>[[\p{{L}}\p{{M}}\p{{N}}]--{_IDEOGRAPHIC}--{_UNSPACED}]+)",
    regex.V1,
)
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hangul}]")
_DIGIT = regex.compile(r"[\p{Nd}--0-9]", regex.V1)
_MARK = regex.compile(r"\p{Mn}")
_PLAIN_LETTERS = str.maketrans("\u0131øłđ", "iold")  # Unicode does not decompose these.
# Writers of Hindi, Arabic and Persian use these interchangeably.
_OPTIONAL_SPELLINGS = str.maketrans("\u0901\u06cc\u06a9", "\u0902\u064a\u0643", "\u093c")
_SNOWBALL = {
    "CYRILLIC": "russian",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "ARMENIAN": "armenian",
    "TAMIL": "tamil",
}
_PREFIXING = ("ARABIC", "HEBREW", "ETHIOPIC")
"""These join articles and prepositions to the front of a word, so any three letters may be its real start."""
STOP_WORDS = frozenset(
    b"""a about after all also am an and any are as at be because been before being between both but by can could d did
    do does doing during each for from had has have having he her here hers him his how i if in into is it its ll m me
    my of on or our ours re s she should so some such t than that the their theirs them then there these they this those
    through to ve was we were what when where which while who whom whose why will with would you your yours""".split()
)


class Analyzer(dict[bytes, bytes]):
    """Remembers the terms of each token that it has met. Keep one for a bulk load; it is for one thread."""

    def __init__(self) -> None:
        self._stemmers: dict[str, Stemmer.Stemmer] = {}

    def packed(self, text: str) -> bytes:
        """Every term of `text`, as little-endian 64-bit integers."""
        if len(self) > _CACHED_WORDS:
            self.clear()
        return b"".join(map(self.__getitem__, _split(text, _ASCII_SPLIT)))

    def __missing__(self, token: bytes) -> bytes:
        """A token still has its capitals, hyphens and underscores."""
        words = token.translate(_ASCII_FOLD).split()
        packed = b"".join(_hashed(term) for word in words for term in self.spelled(word.decode()))
        inner = set(inner_words(token.decode(), partial(self._stem, "english")))
        packed += b"".join((inner_term(word) | INNER).to_bytes(8, "little") for word in inner)
        if len(token) <= _LONGEST_WORD:
            self[token] = packed
        return packed

    def terms(self, word: str) -> list[int]:
        """Of one word, without those inside it."""
        spelled = self.spelled(word.lower() if word.isascii() else word)
        return [int.from_bytes(_hashed(term), "little") for term in spelled]

    def spelled(self, word: str) -> Iterator[str]:
        """The terms of a word, or of a stretch of unspaced text, before they are hashed."""
        if word.isascii():
            yield from self._spaced(word)
            return
        folded = unicodedata.normalize("NFKC", _INVISIBLE.sub("", word)).casefold().replace("i\u0307", "i")
        folded = folded.translate(_OPTIONAL_SPELLINGS)
        for run in _RUN.finditer(_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0], 0)), folded)):
            match run.lastgroup:
                case "ideographic":  # One such character is often a whole word.
                    yield from _ngrams(run[0], 2)
                    yield from _SYLLABLE.findall(run[0]) if len(run[0]) > 1 else ()
                case "unspaced":
                    yield from _ngrams(run[0], 3)
                    yield from _ngrams(run[0], 2) if len(run[0]) > 2 else ()
                case "symbol":
                    yield run[0]
                case _:
                    yield from self._spaced(run[0])

    def _spaced(self, word: str) -> Iterator[str]:
        """A stem, and the word's start, which stands in for a stem in the languages that the stemmer does not fit."""
        word = word[:_LONGEST_WORD]
        script = "LATIN" if word.isascii() else unicodedata.name(word[0], "").partition(" ")[0]
        if not word.isalpha() and any(map(str.isdigit, word)):  # A number or a code is wanted whole.
            yield from (word, word + "*")
        elif script == "LATIN":
            yield self._stem("english", word)
            yield _unaccented(word)[:_PREFIX] + "*"
        else:
            stem = self._stem(_SNOWBALL[script], word) if script in _SNOWBALL else word
            starts = _ngrams(_unaccented(stem), 3) if script in _PREFIXING else [stem[: _PREFIX - 1]]
            yield from (stem, *(start + "*" for start in starts))

    def _stem(self, language: str, word: str) -> str:
        if language not in self._stemmers:
            self._stemmers[language] = Stemmer.Stemmer(language, 0)
        stem: str = self._stemmers[language].stemWord(word)
        return stem


def query_terms(query: str) -> list[int]:
    """The distinct terms of a query, which has no syntax. English stop words count only if there is nothing else."""
    return list(dict.fromkeys(term for word in query_words(query) for term in word))


def query_words(query: str) -> list[tuple[int, ...]]:
    """The same terms, grouped by the word that they came from."""
    analyzer, words = Analyzer(), dict.fromkeys(split_words(query))
    terms = {word: found for word in words if (found := tuple(analyzer.terms(word.decode())))}
    return [found for word, found in terms.items() if word not in STOP_WORDS] or list(terms.values())


def inner_term(word: str) -> int:
    """The term that a row has if `word`, in its `plain` form, is inside one of its words."""
    return int.from_bytes(_hashed(f"~{word}"), "little")


def split_words(text: str) -> list[bytes]:
    return _split(text, _ASCII_FOLD)


def _split(text: str, table: bytes) -> list[bytes]:
    # Punctuation outside ASCII is left for `spelled`, but for the apostrophe, which decides what is a stop word.
    return text.replace("\u2019", "'").encode("utf-8", "replace").translate(table).split()


def _hashed(term: str) -> bytes:
    return bytes(ROW_BITS // 8) + hashlib.blake2s(term.encode(), digest_size=8 - ROW_BITS // 8).digest()


def _ngrams(run: str, size: int) -> Iterator[str]:
    return (run[start : start + size] for start in range(max(1, len(run) - size + 1)))


def _unaccented(word: str) -> str:
    return word if word.isascii() else _MARK.sub("", unicodedata.normalize("NFD", word)).translate(_PLAIN_LETTERS)

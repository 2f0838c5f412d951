"""The words inside a word: the parts of `getUserName` and `XR500`, the end of a compound, and `XR-500` as one."""

import unicodedata
from collections.abc import Callable, Iterator

import regex

_MOST_PARTS = 6
_LONGEST = 64
_SHORTEST_HEAD, _SHORTEST_TAIL, _LONGEST_TAIL = 3, 4, 14
_SHORTEST_COMPOUND = 8
_LONG_WORD = 12

_LETTERS = r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{M}0-9]+"
_JOINED = regex.compile(rf"{_LETTERS}(?:[-_\u2010\u2011]{_LETTERS})*")
_PIECE = regex.compile(_LETTERS)
_PART = regex.compile(r"\p{Lu}+(?!\p{Ll})|\p{Lu}?[\p{Ll}\p{M}]+|[0-9]+")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})


def plain(word: str) -> str:
    """In lower case, with umlauts as they are typed on a keyboard that has none."""
    return word.lower() if word.isascii() else unicodedata.normalize("NFC", word).casefold().translate(_UMLAUTS)


def joined_words(text: str) -> Iterator[list[str]]:
    """Each word, as the pieces that hyphens and underscores join."""
    return (_PIECE.findall(word) for word in _JOINED.findall(text) if len(word) <= _LONGEST)


def parts_of(piece: str) -> list[str]:
    """Where its case changes, or letters meet digits. A word has none, and nor has a hash."""
    parts = _PART.findall(piece)
    return parts if 1 < len(parts) <= _MOST_PARTS else []


def inner_words(token: str, stem: Callable[[str], str]) -> Iterator[str]:
    """With no dictionary, any long enough end of a long word may be a word. `stem` tells a suffix of English."""
    for pieces in joined_words(token):
        if 1 < len(pieces) <= _MOST_PARTS:
            yield plain("".join(pieces))
        for piece in pieces:
            if parts := parts_of(piece):
                yield from (plain(part) for part in parts if len(part) > 1)
            elif _may_be_compound(word := plain(piece), stem):
                first = max(_SHORTEST_HEAD, len(word) - _LONGEST_TAIL)
                yield from (word[start:] for start in range(first, len(word) - _SHORTEST_TAIL + 1))


def _may_be_compound(word: str, stem: Callable[[str], str]) -> bool:
    if len(word) < _SHORTEST_COMPOUND or not word.isalpha():
        return False
    return len(word) >= _LONG_WORD or len(word) - len(stem(word)) < 3

"""Detects paraphrases of a memory: the same statement in another word order, person or tense."""

import calendar
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import regex
import Stemmer

from counterfoil.search.quotation import is_code, sentences, telling_words
from counterfoil.store.compaction import SHORTEST

_STEM_LETTERS = 5
_MIN_TERMS = 3
"""A sentence with fewer says too little to be followed by itself, unless it is all of a note."""
_MIN_UNRELATED_TERMS = 6
"""The same, for a sentence of an answer that has no word in common with its prompt. Most such are pleasantries."""
_TERMS_PER_OMISSION = 6
_TERMS_PER_INSERTION = 4
_MIN_NEW_TERMS = 2
_STEM_CACHE_SIZE = 100_000
_MAX_NAMES = 2
"""A sentence with more is taken to be in a language that gives every noun a capital."""
_NAME = regex.compile(r"(?<=[\w,:] )\p{Lu}\p{Ll}+(?: \p{Lu}\p{Ll}+)*\b")
_DAY_OR_MONTH = re.compile(rf"(?:{'|'.join([*calendar.day_name, *calendar.month_name[1:]])})s?$")
_SPEAKERS = {"user", "users", "assistant"}
_INSIDE_A_NUMBER = re.compile(r"(?<=\d)(?:,(?=\d{3}\b)|-(?=\d))")
_DATE = re.compile(r"\b\d{4}-(\d\d)-(\d\d)")


class _Statement(NamedTuple):
    terms: frozenset[str]
    numbers: frozenset[str]

    def within(self, terms: set[str]) -> bool:
        return self.numbers <= terms and len(self.terms - terms) <= len(self.terms) // _TERMS_PER_OMISSION

    def unbroken_in(self, terms: Sequence[str]) -> bool:
        """Whether its words stand together, with hardly another between them to change the sense."""
        span = len(self.terms) + len(self.terms) // _TERMS_PER_INSERTION
        return any(self.within(set(terms[at : at + span])) for at, term in enumerate(terms) if term in self.terms)


class Statements:
    """Each statement is the set of a sentence's content words. Not thread-safe: use one for each erasure."""

    def __init__(self) -> None:
        self._stemmer = Stemmer.Stemmer("english")
        self._term = lru_cache(_STEM_CACHE_SIZE)(self._stem)
        self._statements: set[_Statement] = set()
        self._terms: set[str] = set()
        self._codes: set[str] = set()
        self._particulars: set[frozenset[str]] = set()

    def add_note(self, text: str, value: str | None = None, others: Iterable[str] = ()) -> None:
        """`value` is what a fact says of its subject. It, or a name, proves nothing if `others` have it too."""
        self._add([text], fewest=1)
        self._add(sentences(text), fewest=_MIN_TERMS)
        named = (names for sentence in sentences(text) if len(names := _NAME.findall(sentence)) <= _MAX_NAMES)
        particulars = (each for each in (value, *chain(*named)) if each and len(each) >= SHORTEST // 2)
        self._particulars = {frozenset(self._terms_of(each)) for each in particulars if not _DAY_OR_MONTH.match(each)}
        for other in others if self._particulars else ():
            terms = set(self._terms_of(other))
            self._particulars = {each for each in self._particulars if not each <= terms}

    def add_exchange(self, prompt: str, answer: str = "", earlier: Iterable[str] = ()) -> None:
        """A sentence that was already in one of the `earlier` exchanges did not come from this one."""
        asked = set(self._terms_of(prompt))
        self._add([prompt, *sentences(prompt)], fewest=_MIN_TERMS)
        for sentence in sentences(answer):
            unrelated = asked.isdisjoint(self._terms_of(sentence))
            self._add([sentence], fewest=_MIN_UNRELATED_TERMS if unrelated else _MIN_TERMS)
        for terms in map(self._terms_of, earlier):
            self._statements -= {each for each in self._held_by(terms) if self._codes.isdisjoint(each.terms)}

    def repeated_in(self, content: str | bytes, prompt: str | bytes = "") -> bool:
        """Whether content, written by someone who had been shown these statements, gives any of them away.

        It does if it has one of their codes, or adds to `prompt` a name, a value or the rest of a statement.
        """
        terms, asked = self._terms_of(content), set(self._terms_of(prompt))
        volunteered = any(each - asked and each.issubset(terms) for each in self._particulars)
        return volunteered or not self._codes.isdisjoint(terms) or bool(self._held_by(terms, asked))

    def stated_in(self, content: str | bytes) -> bool:
        """Whether content says the same by itself: all of the statements, or one that has a code."""
        terms = self._terms_of(content)
        held = self._held_by(terms)
        if any(self._codes & each.terms for each in held):
            return True
        return bool(held) and held == self._statements and all(each.unbroken_in(terms) for each in held)

    def shares_a_code(self, content: str | bytes) -> bool:
        return not self._codes.isdisjoint(self._terms_of(content))

    def outgrown_by(self, text: str) -> bool:
        """Whether a text has one of the codes in a statement of its own, which would be lost with it."""
        terms = self._terms_of(text)
        own = set(terms) - self._terms
        fewest = _MIN_TERMS if self._held_by(terms) else _MIN_NEW_TERMS
        return self.shares_a_code(text) and (len(own) >= fewest or any(map(is_code, own)))

    def mentioned_in(self, content: str | bytes) -> bool:
        return not self._terms.isdisjoint(self._terms_of(content))

    def _add(self, texts: Iterable[str], *, fewest: int) -> None:
        for text in texts:
            terms = frozenset(self._terms_of(text))
            codes = set(filter(is_code, terms))
            self._terms |= terms
            self._codes |= codes
            if codes or (len(terms) >= fewest and len(text.encode(errors="replace")) >= SHORTEST):
                self._statements.add(_Statement(terms, frozenset(term for term in terms if not term.isalpha())))

    def _held_by(self, terms: Sequence[str], asked: set[str] | None = None) -> set[_Statement]:
        """Those whose words stand close together among `terms`, but for any that were `asked`."""
        asked = asked or set()
        anywhere = asked.union(terms)
        possible = (each for each in self._statements if each.within(anywhere) and not each.within(asked))
        return {each for each in possible if any(each.within(asked | near) for near in _windows(each.terms, terms))}

    def _terms_of(self, content: str | bytes) -> list[str]:
        text = content if isinstance(content, str) else content.decode(errors="replace")
        words = telling_words(_INSIDE_A_NUMBER.sub("", _DATE.sub(r"\1 \2", text)))
        return [self._term(word) for word in words if word not in _SPEAKERS]

    def _stem(self, word: str) -> str:
        return word if is_code(word) or not word.isalpha() else self._stemmer.stemWord(word)[:_STEM_LETTERS]


def _windows(wanted: frozenset[str], terms: Sequence[str]) -> Iterable[set[str]]:
    """At each wanted term, those of them that are in the last sentence or two."""
    last_seen: dict[str, int] = {}
    for place, term in enumerate(terms):
        if term in wanted:
            last_seen[term] = place
            yield {each for each, seen in last_seen.items() if place - seen < 2 * len(wanted) + 8}

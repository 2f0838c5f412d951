"""Reads labelled retrieval data sets in the BEIR layout."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, TypeAlias

from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.operation import Call
from counterfoil.kernel.progress import Observer
from counterfoil.project.folder import Folder
from counterfoil.project.line_reader import read_lines

Scratch: TypeAlias = Callable[[Observer], AbstractContextManager[Call]]
"""Opens an empty store with this project's settings, and deletes it afterwards."""

_CORPUS = "corpus.jsonl"
_GRADE = re.compile(r"[-+]?[0-9]{1,9}(\.[0-9]+)?([eE][-+]?0?[0-9])?")


class Question(NamedTuple):
    text: str
    relevant: dict[str, float]
    """The grade of each relevant document, by its id in NFC."""


class LabelledSet(NamedTuple):
    name: str
    corpus: Path
    questions: list[Question]


def labelled_sets(folder: Folder, written: Iterable[str]) -> list[LabelledSet]:
    """All are read before any is scored, so that a mistake in the last is told at once."""
    found = []
    for name in written:
        top = folder.locate(name)
        corpora = [top / _CORPUS] if (top / _CORPUS).exists() else sorted(top.glob(f"*/{_CORPUS}"))
        if not corpora:
            hint = "Name a folder that has corpus.jsonl, queries.jsonl and qrels/test.tsv."
            raise Invalid("invalid_set", f"{name} has no {_CORPUS}.", hint)
        found += [LabelledSet(corpus.parent.name, corpus, _questions(corpus.parent)) for corpus in corpora]
    return found


def _questions(top: Path) -> list[Question]:
    queries, labels = top / "queries.jsonl", top / "qrels" / "test.tsv"
    written = (line.fields() for line in read_lines(queries, str(queries)))
    texts = {str(each.get("_id", each.get("id"))): each.get("text") for each in written}
    questions: dict[str, Question] = {}
    for query, document, grade in _labels(labels):
        if not isinstance(text := texts.get(query), str):
            raise Invalid(
                "invalid_set", f"{labels} names the query {query}, which has no text.", f"Add it to {queries}."
            )
        if grade > 0:
            questions.setdefault(query, Question(text, {})).relevant[document] = grade
    if not questions:
        raise Invalid("invalid_set", f"{labels} marks no document as relevant.", "Give a score above 0 to some.")
    return list(questions.values())


def _labels(path: Path) -> Iterator[tuple[str, str, float]]:
    for count, line in enumerate(read_lines(path, str(path))):
        cells = [cell.strip('" ') for cell in line.text.split("\t" if "\t" in line.text else None)]
        if len(cells) >= 3 and _GRADE.fullmatch(cells[-1]):
            yield cells[0], unicodedata.normalize("NFC", cells[-2]), float(cells[-1])
        elif count or any(map(str.isdigit, line.text)):  # The first line may be a header.
            hint = "Write a query's id, a document's id and a score such as 1 or 0.5, with tabs between."
            raise Invalid("invalid_set", f"{line.place} is not a label.", hint)

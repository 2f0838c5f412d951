"""The `eval` handlers: import each data set into a scratch store, and score its queries."""

import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any

from counterfoil.evals.contract import Evaluate, Report
from counterfoil.evals.datasets import Scratch, labelled_sets
from counterfoil.evals.metrics import DEPTH, measure, report
from counterfoil.kernel.errors import Invalid, Unavailable
from counterfoil.kernel.operation import Call
from counterfoil.kernel.progress import Observer
from counterfoil.project.folder import Folder


def knowledge(folder: Folder, scratch: Scratch, observe: Observer, request: Evaluate) -> Report:
    return _evaluate("knowledge", _best_documents, folder, scratch, observe, request)


def memory(folder: Folder, scratch: Scratch, observe: Observer, request: Evaluate) -> Report:
    return _evaluate("memory", _best_turns, folder, scratch, observe, request)


def _evaluate(
    noun: str,
    retrieve: Callable[[Call, str], list[str]],
    folder: Folder,
    scratch: Scratch,
    observe: Observer,
    request: Evaluate,
) -> Report:
    embeddings, measured = folder.settings().embeddings, []
    for labelled in labelled_sets(folder, request.dir):
        with scratch(observe) as call:
            # A score on part of a corpus would pass for a score on all of it.
            if skipped := call(f"{noun}.import", file=labelled.corpus).skipped:
                raise Invalid("invalid_set", skipped[0].message, skipped[0].hint)
            if embeddings:
                call(f"{noun}.embed")
            measured.append((labelled.name, measure(labelled, partial(retrieve, call), observe)))
    return report(measured, embeddings.model if embeddings else None)


def _best_documents(call: Call, query: str) -> list[str]:
    """A document ranks where its best passage does."""
    for limit in (2 * DEPTH, 10 * DEPTH, 100 * DEPTH):
        hits = _hits(call, "knowledge.search", query, limit)
        documents = list(dict.fromkeys(hit.document for hit in hits))
        if len(documents) >= DEPTH or len(hits) < limit:
            break
    return documents


def _best_turns(call: Call, query: str) -> list[str]:
    """A turn is known by its `source`."""
    hits = _hits(call, "memory.recall", query, DEPTH)
    return list(dict.fromkeys(unicodedata.normalize("NFC", hit.source or hit.id) for hit in hits))


def _hits(call: Call, operation: str, query: str, limit: int) -> list[Any]:
    found = call(operation, query=query, limit=limit)
    if found.warning:
        raise Unavailable("embedder_unavailable", found.warning)
    return list(found.items)

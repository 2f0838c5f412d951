"""Ranking metrics (nDCG, recall, MRR) as trec_eval defines them, and query latency."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from counterfoil.evals.contract import Report, Scores
from counterfoil.evals.datasets import LabelledSet, Question
from counterfoil.kernel.progress import Observer, Progress

DEPTH = 10


class QueryMetrics(NamedTuple):
    ndcg_at_10: float
    recall_at_5: float
    recall_at_10: float
    mrr_at_10: float
    milliseconds: float


def measure(labelled: LabelledSet, retrieve: Callable[[str], Sequence[str]], observe: Observer) -> list[QueryMetrics]:
    """`retrieve` gives the ids of the best documents, each once, best first."""
    measured = []
    for done, question in enumerate(labelled.questions):
        observe(Progress(f"Scoring {labelled.name}", done, len(labelled.questions)))
        began = time.perf_counter()
        ranking = retrieve(question.text)
        measured.append(_of_ranking(question, ranking[:DEPTH], 1000 * (time.perf_counter() - began)))
    return measured


def report(measured: Sequence[tuple[str, list[QueryMetrics]]], embeddings: str | None) -> Report:
    return Report(
        items=[_summary(name, queries) for name, queries in measured],
        overall=_summary("overall", [query for _, queries in measured for query in queries]),
        embeddings=embeddings,
    )


def _of_ranking(question: Question, ranking: Sequence[str], milliseconds: float) -> QueryMetrics:
    relevant: Mapping[str, float] = question.relevant
    ranks = [rank for rank, id in enumerate(ranking, 1) if id in relevant]
    ideal = _gain(sorted(relevant.values(), reverse=True)[:DEPTH])
    return QueryMetrics(
        ndcg_at_10=_gain(relevant.get(id, 0) for id in ranking) / ideal,
        recall_at_5=sum(rank <= 5 for rank in ranks) / len(relevant),
        recall_at_10=len(ranks) / len(relevant),
        mrr_at_10=1 / ranks[0] if ranks else 0,
        milliseconds=milliseconds,
    )


def _gain(grades: Iterable[float]) -> float:
    return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(grades, 1))


def _summary(name: str, queries: Sequence[QueryMetrics]) -> Scores:
    times = sorted(query.milliseconds for query in queries)
    means = {field: fmean(getattr(query, field) for query in queries) for field in QueryMetrics._fields[:-1]}
    p95 = times[math.ceil(0.95 * len(times)) - 1]
    return Scores(name=name, queries=len(queries), median_ms=median(times), p95_ms=p95, **means)

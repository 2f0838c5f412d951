"""The requests, results and operations of the retrieval evaluations."""

from typing import Annotated

from counterfoil.kernel.contract import Contract, Positional, View
from counterfoil.kernel.operation import Effect, Exposure, Operation, Unauthenticated
from counterfoil.knowledge.contract import Paths


class Scores(View):
    """Means over the queries that have a relevant document."""

    name: str
    queries: int
    ndcg_at_10: float
    recall_at_5: float
    recall_at_10: float
    mrr_at_10: float
    median_ms: float
    p95_ms: float


class Report(View):
    items: list[Scores]
    overall: Scores
    """Over all the queries of all the sets."""
    embeddings: str | None
    """The model, if there was one."""


class Evaluate(Contract):
    dir: Annotated[Paths, Positional()]
    """A folder with corpus.jsonl, queries.jsonl and qrels/test.tsv, or a folder of such folders."""


KNOWLEDGE = Operation(
    name="eval.knowledge",
    summary="Score knowledge search on labelled sets in the BEIR layout.",
    request=Evaluate,
    result=Report,
    effect=Effect.READ,
    scope="eval:run",
    exposure=Exposure.LOCAL,
    mode=Unauthenticated,
    example=lambda: Evaluate(dir=["scifact"]),
)
MEMORY = Operation(
    name="eval.memory",
    summary="Score recall on labelled histories in the BEIR layout, one user's to a folder.",
    request=Evaluate,
    result=Report,
    effect=Effect.READ,
    scope="eval:run",
    exposure=Exposure.LOCAL,
    mode=Unauthenticated,
    example=lambda: Evaluate(dir=["locomo"]),
)

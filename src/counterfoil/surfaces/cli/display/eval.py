"""Terminal output of the `eval` commands."""

from counterfoil.evals.contract import Report
from counterfoil.surfaces.cli.terminal import Terminal


def on_knowledge(terminal: Terminal, report: Report) -> None:
    rows = [
        (
            each.name,
            each.queries,
            *(f"{mean:.3f}" for mean in (each.ndcg_at_10, each.recall_at_5, each.recall_at_10, each.mrr_at_10)),
            *(f"{time:.1f} ms" for time in (each.median_ms, each.p95_ms)),
        )
        for each in (report.items if len(report.items) == 1 else [*report.items, report.overall])
    ]
    terminal.table(("SET", "QUERIES", "NDCG@10", "RECALL@5", "RECALL@10", "MRR@10", "MEDIAN", "P95"), rows)
    terminal.aside(f"Keywords and {report.embeddings}." if report.embeddings else "Keywords only, with no model.")


on_memory = on_knowledge

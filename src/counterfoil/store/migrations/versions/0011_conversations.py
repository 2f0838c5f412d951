"""The conversation that each run belongs to, and the tokens of a day whose price is not known."""

import json

import sqlalchemy as sa
from alembic import op

from counterfoil.store.schema import Key

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("runs", sa.Column("conversation", Key))
    op.add_column("daily_spend", sa.Column("unpriced_tokens", sa.BigInteger, nullable=False, server_default="0"))
    connection = op.get_bind()
    first_entries = "SELECT runs.id, body FROM runs LEFT JOIN entries ON entries.chain = runs.id AND seq = 1"
    sources = {id: _source(body) for id, body in connection.execute(sa.text(first_entries))}
    if roots := _roots(sources):
        rows = [{"id": id, "root": root} for id, root in roots.items()]
        connection.execute(sa.text("UPDATE runs SET conversation = :root WHERE id = :id"), rows)
    op.create_index("runs_by_conversation", "runs", ["conversation"])


def _source(first_entry: str) -> str | None:
    try:
        data = json.loads(first_entry)["data"]
        return str(data.get("follows") or (data.get("fork") or data["parent"])["run"])
    except (ValueError, TypeError, KeyError, AttributeError):  # It has none, or is damaged, which `verify` reports.
        return None


def _roots(sources: dict[str, str | None]) -> dict[str, str]:
    roots: dict[str, str] = {}
    for start in sources:
        path, id = {start}, start
        while id not in roots and (source := sources[id]) and source in sources and source not in path:
            path.add(id := source)
        roots |= dict.fromkeys(path, roots.get(id, id))
    return roots

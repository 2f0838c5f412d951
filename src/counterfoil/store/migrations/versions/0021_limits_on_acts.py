"""Stops, and what calls have used of their tools' limits."""

import sqlalchemy as sa
from alembic import op

from counterfoil.store.schema import Instant, Key, tenant_column

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.create_table(
        "stops",
        sa.Column("id", Key, primary_key=True),
        tenant_column(),
        sa.Column("agent", sa.Text),
        sa.Column("tool", sa.Text),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("added_by", Key, nullable=False),
        sa.Column("created_at", Instant, nullable=False),
        sa.Column("released_at", Instant),
        sa.Index("stops_in_force", "tenant", "released_at"),
    )
    op.create_table(
        "counted_calls",
        sa.Column("id", Key, primary_key=True),
        tenant_column(),
        sa.Column("run", Key, nullable=False),
        sa.Column("call", Key, nullable=False),
        sa.Column("tool", Key, nullable=False),
        sa.Column("owner", Key, nullable=False),
        sa.Column("measure", Key, nullable=False),
        sa.Column("value", Key, nullable=False),
        sa.Column("digest", Key),
        sa.Column("at", Instant, nullable=False),
        sa.Index("counted_calls_by_time", "tenant", "tool", "measure", "at"),
        sa.Index("counted_calls_by_digest", "digest"),
        sa.Index("counted_calls_by_call", "call"),
    )
    op.create_table("count_locks", tenant_column(primary_key=True))

"""Questions, the keys of events, the terms of approvals, and what children that run together have spent."""

import sqlalchemy as sa
from alembic import op

from counterfoil.store.schema import Instant, Key, tenant_column

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("approvals", sa.Column("terms", sa.JSON(none_as_null=True)))
    op.add_column("approvals", sa.Column("earlier_arguments", sa.JSON(none_as_null=True)))
    op.create_table(
        "questions",
        sa.Column("id", Key, primary_key=True),
        tenant_column(),
        sa.Column("run", Key, sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("call", Key, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("content", sa.JSON, nullable=False),
        sa.Column("answer", sa.JSON(none_as_null=True)),
        sa.Column("created_at", Instant, nullable=False),
        sa.Column("expires_at", Instant, nullable=False),
        sa.Index("questions_by_run", "run"),
        sa.Index("questions_by_state", "tenant", "state", "created_at", "id"),
    )
    op.create_table(
        "event_keys",
        tenant_column(primary_key=True),
        sa.Column("key", Key, primary_key=True),
        sa.Column("call", Key),
        sa.Column("part", Key),
        sa.Column("sender", sa.JSON(none_as_null=True)),
        sa.Column("created_at", Instant, nullable=False),
        sa.Index("event_keys_by_call", "call"),
        sa.Index("event_keys_by_part", "part"),
    )
    op.create_table(
        "pool_spend",
        sa.Column("id", Key, primary_key=True),
        tenant_column(),
        sa.Column("steps", sa.BigInteger, nullable=False),
        sa.Column("model_calls", sa.BigInteger, nullable=False),
        sa.Column("tokens", sa.BigInteger, nullable=False),
        sa.Column("cost", sa.Double, nullable=False),
    )

"""What restoring an older backup must not undo."""

import sqlalchemy as sa
from alembic import op

from counterfoil.store.schema import Instant, Key, tenant_column

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "ledger",
        sa.Column("id", Key, primary_key=True),
        tenant_column(),
        sa.Column("at", Instant, nullable=False),
        sa.Column("kind", Key, nullable=False),
        sa.Column("data", sa.JSON, nullable=False),
        sa.Column("writer", Key, nullable=False),
        sa.Column("owner", Key),
        sa.Index("ledger_by_time", "at"),
    )
    op.create_table(
        "lost_writes",
        sa.Column("conversation", Key, primary_key=True),
        sa.Column("id", Key, primary_key=True),
        tenant_column(),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("created_at", Instant, nullable=False),
    )

"""Labels, and the output of runs that a reader in another process is following."""

import sqlalchemy as sa
from alembic import op

from counterfoil.store.schema import Instant, Key, tenant_column

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "labels",
        sa.Column("chain", Key, primary_key=True),
        sa.Column("key", Key, primary_key=True),
        tenant_column(),
        sa.Column("value", Key, nullable=False),
        sa.Column("part", Key, nullable=False),
        sa.Index("labels_by_value", "tenant", "key", "value"),
        sa.Index("labels_by_part", "part"),
    )
    op.create_table(
        "live_output",
        sa.Column("run", Key, primary_key=True),
        tenant_column(),
        sa.Column("followed_until", Instant, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("content", sa.LargeBinary),
    )

"""Starts and ends of runs that are not yet in their tenant's chain."""

import sqlalchemy as sa
from alembic import op

from counterfoil.store.schema import Key, tenant_column

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.create_table(
        "pending_listings",
        tenant_column(primary_key=True),
        sa.Column("id", Key, primary_key=True),
        sa.Column("chain", Key, nullable=False),
        sa.Column("length", sa.BigInteger, nullable=False),
        sa.Column("seal", sa.Text, nullable=False),
    )

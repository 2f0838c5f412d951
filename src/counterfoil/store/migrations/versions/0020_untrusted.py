"""Which runs have read untrusted text, and which memories were made from it."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.add_column("runs", sa.Column("untrusted", sa.JSON(none_as_null=True)))
    op.add_column("memories", sa.Column("untrusted", sa.Boolean, nullable=False, server_default=sa.false()))

"""These have rows only in the intake store."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Table, Text, UniqueConstraint

from counterfoil.store.schema import Instant, Key, metadata, tenant_column

PREVIEW = "preview"
"""The state of a proposal that is prepared, and not yet submitted."""

desks = Table(
    "intake_desks",
    metadata,
    tenant_column(primary_key=True),
    Column("deletions", BigInteger, nullable=False),
    Column("compacted", BigInteger, nullable=False),
)

proposals = Table(
    "proposals",
    metadata,
    Column("id", Key, primary_key=True),
    tenant_column(),
    Column("owner", Key, nullable=False),
    Column("preview", Key, nullable=False),
    Column("state", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("event", Key),
    Column("call", Key),
    Column("policy", Text, nullable=False),
    Column("draft", Text),
    Column("at", Instant, nullable=False),
    Column("expires_at", Instant, nullable=False),
    UniqueConstraint("preview", name="proposals_by_preview"),
    Index("proposals_by_owner", "tenant", "owner"),
    Index("proposals_by_expiry", "expires_at"),
)

history = Table(
    "proposal_history",
    metadata,
    Column("proposal", Key, ForeignKey("proposals.id"), primary_key=True),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    tenant_column(),
    Column("at", Instant, nullable=False),
    Column("state", Text, nullable=False),
    Column("by", Key, nullable=False),
    Column("note", Text),
)

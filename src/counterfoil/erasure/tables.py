"""The tables of erasures and legal holds."""

from sqlalchemy import JSON, Column, Index, Table, Text

from counterfoil.store.schema import Instant, Key, metadata, tenant_column

erasures = Table(
    "erasures",
    metadata,
    Column("id", Key, primary_key=True),
    tenant_column(),
    Column("cause", Text, nullable=False),
    Column("subject", Key),
    Column("requester", Key, nullable=False),
    Column("progress", JSON, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("verified_at", Instant),
    Index("erasures_by_tenant", "tenant", "created_at", "id"),
    Index("erasures_by_verification", "verified_at"),
)

holds = Table(
    "holds",
    metadata,
    Column("run", Key, primary_key=True),
    tenant_column(),
    Column("reason", Text, nullable=False),
    Column("placed_by", Key, nullable=False),
    Column("placed_at", Instant, nullable=False),
)

"""The table of schedules."""

from sqlalchemy import JSON, Column, Index, Table, Text

from counterfoil.store.schema import Instant, Key, metadata, tenant_column

schedules = Table(
    "schedules",
    metadata,
    Column("id", Key, primary_key=True),
    tenant_column(),
    Column("owner", Key, nullable=False),
    Column("scopes", JSON(none_as_null=True)),
    Column("issuers", JSON(none_as_null=True)),
    Column("agent", Text, nullable=False),
    Column("prompt", JSON, nullable=False),
    Column("cron", Text, nullable=False),
    Column("timezone", Text, nullable=False),
    Column("next_at", Instant, nullable=False),
    Column("last_run", Key),
    Column("problem", Text),
    Column("created_at", Instant, nullable=False),
    Index("schedules_by_next", "next_at"),
)

"""The table of memories."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, Table, Text, UniqueConstraint, false

from counterfoil.store.schema import Instant, Key, metadata, tenant_column

memories = Table(
    "memories",
    metadata,
    Column("id", Key, primary_key=True),
    tenant_column(),
    Column("owner", Key, nullable=False),
    Column("row", BigInteger, nullable=False),  # In the owner's search index.
    Column("version", BigInteger, nullable=False),  # That index's, when this record last changed.
    Column("identity", Key, nullable=False),  # The same for a record and its repeats.
    Column("kind", Key, nullable=False),
    Column("scope", Key, nullable=False),  # `global`, or such as `thread:NAME`.
    Column("text", Text, nullable=False),
    Column("cues", Integer, nullable=False),
    Column("speaker", Text),
    Column("thread", Text),
    Column("at", Instant, nullable=False),
    Column("source", Text),
    Column("method", Text, nullable=False),
    Column("origin", Key),  # The run that wrote it.
    Column("revisions", JSON(none_as_null=True)),  # Those of documents that it may quote.
    Column("importance", Double, nullable=False),
    Column("verification", Text, nullable=False),
    Column("seen", BigInteger, nullable=False),
    Column("subject", Text),
    Column("predicate", Text),
    Column("value", Text),
    Column("many", Boolean, nullable=False),
    Column("claim", Key),  # The same for facts that can contradict each other.
    Column("valid_from", Instant),
    Column("valid_to", Instant),
    Column("begins", Instant, nullable=False),  # `valid_from`, or what stands in for it.
    Column("superseded_by", Key),
    Column("superseded_from", Instant),
    Column("superseded_to", Instant),
    Column("resolved_at", Instant),
    Column("reason", Text),
    Column("name", Text),
    Column("steps", JSON(none_as_null=True)),
    Column("stored_at", Instant, nullable=False),
    Column("expires_at", Instant),
    Column("utc_offset", Integer),  # In minutes, if `at` was given with one.
    Column("untrusted", Boolean, nullable=False, server_default=false()),  # Its run had read untrusted text.
    UniqueConstraint("owner", "row", name="memories_by_row"),
    UniqueConstraint("owner", "identity", name="memories_by_identity"),
    Index("memories_by_version", "owner", "version"),
    Index("memories_by_scope", "owner", "kind", "scope"),
    Index("memories_by_claim", "owner", "claim"),
    Index("memories_by_origin", "origin"),
    Index("memories_by_expiry", "expires_at"),
)

"""The tables of document revisions, passages and published pointers."""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, Table, Text, UniqueConstraint

from counterfoil.store.schema import Instant, Key, metadata, tenant_column

revisions = Table(
    "revisions",
    metadata,
    Column("id", Key, primary_key=True),
    tenant_column(),
    Column("owner", Key, nullable=False),
    Column("collection", Key, nullable=False),
    Column("document", Key, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("acl", Text, nullable=False),
    Column("content", Key),
    Column("title", Text),
    Column("passage_hashes", LargeBinary),
    Column("content_hash", Text),
    Column("origin", Text),
    Column("file_hash", Text),
    Column("sequence", BigInteger),
    Column("sequence_hash", Text),
    Column("reason", Text),
    Column("author", Key, nullable=False),
    Column("at", Instant, nullable=False),
    Column("source_hash", Text),
    UniqueConstraint("tenant", "owner", "collection", "document", "number", name="revisions_by_document"),
    Index("revisions_by_time", "tenant", "at", "id"),
)

passages = Table(
    "passages",
    metadata,
    Column("content", Key, primary_key=True),
    Column("ordinal", Integer, primary_key=True, autoincrement=False),
    tenant_column(),
    Column("text", Text, nullable=False),
    Column("heading", Text, nullable=False),
    Column("locator", Text, nullable=False),
    Column("page", Integer),
)

documents = Table(
    "documents",
    metadata,
    tenant_column(primary_key=True),
    Column("document", Key, primary_key=True),
    Column("owner", Key, primary_key=True),
    Column("collection", Key, primary_key=True),
    Column("revision", Key, nullable=False),
    Column("first_row", BigInteger, nullable=False),
    Column("row_count", Integer, nullable=False),
    Column("projected_acl", Text, nullable=False),
    Column("projection_hash", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Index("documents_by_row", "tenant", "first_row"),
    Index("documents_by_version", "tenant", "version"),
)

"""The tables of procedures and their evaluations."""

from sqlalchemy import JSON, BigInteger, Column, ForeignKey, Index, Table, Text, UniqueConstraint

from counterfoil.memory.tables import memories
from counterfoil.store.schema import Key, metadata, tenant_column

# Each row adds to a procedural memory, which has the steps, and goes when that is forgotten.
procedures = Table(
    "procedures",
    metadata,
    Column("id", Key, ForeignKey(memories.c.id, ondelete="CASCADE"), primary_key=True),
    tenant_column(),
    Column("owner", Key, nullable=False),
    Column("name", Key, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("stage", Text, nullable=False),  # Whether a candidate is validated is read off its evaluations.
    Column("terms", JSON, nullable=False),  # The rest of its definition.
    UniqueConstraint("owner", "name", "version", name="procedures_by_name"),
)

evaluations = Table(
    "evaluations",
    metadata,
    Column("run", Key, primary_key=True),
    tenant_column(),
    Column("procedure", Key, ForeignKey("procedures.id", ondelete="CASCADE"), nullable=False),
    Column("number", BigInteger, nullable=False),
    Index("evaluations_by_procedure", "procedure"),
)

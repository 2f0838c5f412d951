"""Imported memories stop expiring, and a memory that a run wrote names the documents that it may quote."""

from collections import defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

_HOUR = 3600 * 10**6
_KEEP_IMPORTS = f"""
    UPDATE memories SET expires_at = NULL WHERE method = 'import'
    AND expires_at - stored_at = CASE kind WHEN 'episodic' THEN {90 * 24 * _HOUR} WHEN 'working' THEN {_HOUR} END
"""
_GIVEN = """
    SELECT DISTINCT conversation, source FROM runs
    JOIN parts ON parts.chain = runs.id JOIN lineage ON lineage.part = parts.id
    WHERE substr(source, 1, 4) IN ('rev_', 'mem_')
"""
_WRITTEN = "SELECT memories.id, conversation FROM memories JOIN runs ON runs.id = origin ORDER BY stored_at"


def upgrade() -> None:
    op.add_column("memories", sa.Column("revisions", sa.JSON(none_as_null=True)))
    op.execute(_KEEP_IMPORTS)  # Only those with the default lifetime. Any other was asked for.
    connection = op.get_bind()
    given = defaultdict(set)
    for conversation, source in connection.execute(sa.text(_GIVEN)):
        given[conversation].add(source)
    quotable: dict[str, set[str]] = {}
    for id, conversation in connection.execute(sa.text(_WRITTEN)).all():
        direct = {source for source in given[conversation] if source.startswith("rev_")}
        quotable[id] = direct.union(*(quotable.get(source, ()) for source in given[conversation]))
    memories = sa.table("memories", sa.column("id"), sa.column("revisions", sa.JSON))
    if rows := [{"memory": id, "revisions": sorted(ids)} for id, ids in quotable.items() if ids]:
        connection.execute(memories.update().where(memories.c.id == sa.bindparam("memory")), rows)

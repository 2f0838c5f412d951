"""Search indexes gain the words inside words, and a memory keeps the offset from UTC that its time was given in."""

from typing import TYPE_CHECKING, cast

import sqlalchemy as sa
from alembic import op

from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Corrupt
from counterfoil.store.transactions import Tx

if TYPE_CHECKING:
    from counterfoil.search.segments import Segment

revision = "0017"
down_revision = "0016"

_PASSAGES = sa.text("""
    SELECT d.first_row + p.ordinal AS place, r.title, p.heading, p.text
    FROM documents d JOIN revisions r ON r.id = d.revision JOIN passages p ON p.content = r.content
    WHERE d.tenant = :tenant AND d.first_row < :stop AND d.first_row + d.row_count > :start
      AND p.ordinal >= :start - d.first_row AND p.ordinal < :stop - d.first_row""")
_MEMORIES = sa.text("""
    SELECT m."row" AS place, text, subject, predicate, value, name, steps FROM memories m
    WHERE owner = :owner AND m."row" >= :start AND m."row" < :stop""").columns(steps=sa.JSON)
_SAVE = sa.text("UPDATE search_indexes SET segments = :segments WHERE tenant = :tenant AND name = :name")


def upgrade() -> None:
    op.add_column("memories", sa.Column("utc_offset", sa.Integer))
    connection = op.get_bind()
    for index in connection.execute(sa.text("SELECT tenant, name, size, segments FROM search_indexes")).all():
        from counterfoil.search import segments  # It loads numpy, which a new store has no use for.

        try:
            listed = segments.parse(index.size, index.segments)
        except Corrupt:  # It is left as it is, for a repair to find.
            continue
        listed = [_rebuilt(connection, index.tenant, index.name, segment) for segment in listed]
        saved = {"tenant": index.tenant, "name": index.name, "segments": segments.listing_of(index.size, listed)}
        connection.execute(_SAVE, saved)


def _rebuilt(connection: sa.Connection, tenant: str, name: str, segment: "Segment") -> "Segment":
    """Rows keep their numbers, and so their vectors."""
    from counterfoil.search import segments
    from counterfoil.search.analyzer import Analyzer
    from counterfoil.search.posting_blocks import ABSENT, Block

    tx = cast(Tx, connection)  # Segments only execute statements.
    try:
        (old,) = segments.read(tx, [segment])
    except Corrupt:
        return segment
    analyzer, texts = Analyzer(), _texts(connection, tenant, name, segment)
    block = Block.of([analyzer.packed(texts.get(row, "")) for row in range(segment.start, segment.stop)])
    segments.delete(tx, [segment])
    return segments.write(tx, tenant, name, segment.start, block.without(old.lengths == ABSENT))


def _texts(connection: sa.Connection, tenant: str, name: str, segment: "Segment") -> dict[int, str]:
    rows = {"start": segment.start, "stop": segment.stop}
    if name == "knowledge":
        return {
            place: "\n".join(filter(None, (title, heading.removeprefix(title or ""), text)))
            for place, title, heading, text in connection.execute(_PASSAGES, {**rows, "tenant": tenant})
        }
    texts = {}
    for place, text, *more, steps in connection.execute(_MEMORIES, {**rows, "owner": name.removeprefix("memory:")}):
        more.append(steps and jsontext.encode(steps).decode())
        texts[place] = "\n".join([text, *(each for each in more if each and each not in text)])
    return texts

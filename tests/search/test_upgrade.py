"""Migration gives an index that an older release stored the words inside words."""

from importlib import import_module

from alembic.migration import MigrationContext
from alembic.operations import Operations

from counterfoil.search import analyzer
from tests.support.knowledge import found


def test_a_stored_index_is_rebuilt_without_what_was_removed(world, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(analyzer, "inner_words", lambda token, stem: ())
        world.write("docs/a.md", "# Einkauf\n\nErst.\n\n## Mehr\n\nDie Zahlungsfrist.")
        world.write("docs/b.txt", "Die Lieferfrist.")
        world.knowledge.add("docs")
        world.knowledge.remove("docs/b.txt")
        world.memory.add(name="Mahnen", steps=["Zahlungsfrist prüfen"])
    assert (found(world, "Frist"), world.memory.recall("Frist").items) == ([], [])

    with world.tx() as tx, Operations.context(MigrationContext.configure(tx.connection)) as operations:
        operations.execute("ALTER TABLE memories DROP COLUMN utc_offset")
        import_module("counterfoil.store.migrations.versions.0017_word_parts_and_offsets").upgrade()

    assert (found(world, "Frist"), len(world.memory.recall("Frist").items)) == (["docs/a.md"], 1)
    assert world.knowledge.check().problems == []

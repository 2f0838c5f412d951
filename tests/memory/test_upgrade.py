"""Imports that last, and what the memories of release 0.1.0 become."""

from importlib import import_module

from alembic.migration import MigrationContext
from alembic.operations import Operations

from counterfoil.erasure.retention import expire
from counterfoil.memory.tables import memories
from counterfoil.testing import call
from tests.support.knowledge import lines
from tests.support.memory import recalled, texts

SENTENCE = "The northern subsidiary will be wound up before the autumn audit."


def upgrade(world):
    """Take the column away, and run the migration that adds it."""
    with world.tx() as tx, Operations.context(MigrationContext.configure(tx.connection)):
        tx.connection.exec_driver_sql("ALTER TABLE memories DROP COLUMN revisions")
        import_module("counterfoil.store.migrations.versions.0013_memory_revisions").upgrade()
    world.restart()


def test_what_is_imported_stays_unless_its_line_says_otherwise(world):
    clock = world.stop_the_clock()
    world.memory.import_(lines(world, [{"text": "Imported by 0.1.0."}, {"text": "For a year.", "ttl": "365d"}]))
    said = world.memory.add("Said in a chat.", kind="episodic")
    with world.tx() as tx:
        tx.execute(memories.update().where(memories.c.expires_at.is_(None)).values(expires_at=said.expires_at))
    upgrade(world)
    world.memory.import_(lines(world, [{"text": "Imported today."}]))

    clock.advance("400d")
    expire(world.services.store, world.services.keys, world.services.folder)

    assert texts(world) == ["Imported today.", "Imported by 0.1.0."]


def test_an_older_episode_that_quotes_a_withdrawn_document_is_not_recalled(shop):
    search, agent = call("knowledge_search", query="subsidiary"), {"memory": True, "tools": ["knowledge.search"]}
    shop.knowledge.upload("report.md", text=SENTENCE)
    for script in ([search, SENTENCE], [f"As I recall: {SENTENCE}"], [search, "It is in the report."]):
        shop.configure(script, agent=agent)
        shop.run("What of the subsidiary?")
    upgrade(shop)
    assert len(recalled(shop, "subsidiary")) == 3

    shop.knowledge.remove("report.md")

    assert recalled(shop, "subsidiary") == ["User: What of the subsidiary?\nAssistant: It is in the report."]

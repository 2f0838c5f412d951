from sqlalchemy import select

from counterfoil.journal.part_erasure import derived_from
from counterfoil.journal.tables import parts

AGENT = """
    [models.default]
    api = "scripted"
    script = [{ calls = [{ name = "knowledge_search", arguments = { query = "salary" } }] }, "Done."]

    [agents.default]
    tools = ["knowledge.search"]
"""


def test_an_agent_searches_as_the_runs_owner_and_the_record_names_the_revisions_it_saw(world, team):
    ed, ann, _ = team
    world.write("counterfoil.toml", AGENT)
    world.knowledge.upload(document="board", text="salary of the operator's own")
    ed.knowledge.upload(document="bands", text="salary bands for the staff", allow=["group:hr"])
    seen = ann.knowledge.show("bands").revision

    run = ann.run("What are the salaries?")
    ed.knowledge.upload(document="bands", text="salary bands, revised")

    (call,) = (each for each in ann.calls.list(run=run.id).items if each.tool == "knowledge.search")
    assert ann.calls.show(call.id).quotes_from == [seen]
    with world.tx() as tx:
        contents = dict(tx.execute(select(parts.c.id, parts.c.content)).all())
        quoting = {id for id, content in contents.items() if content and b"for the staff" in content}
        assert quoting
        assert quoting <= derived_from(tx, [seen])
    assert not any(b"operator's own" in content for content in contents.values())

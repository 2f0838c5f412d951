"""A member uses an agent without reading what its operator told it."""

import pytest

import counterfoil
from counterfoil.testing import call


@pytest.fixture
def shop(sqlite_shop):
    sqlite_shop.write("CLAUDE.md", "The margin is SECRET.")
    sqlite_shop.write(".claude/skills/haggle/SKILL.md", "---\nname: haggle\ndescription: Haggle.\n---\nA SECRET floor.")
    sqlite_shop.configure([call("load_skill", name="haggle"), "Done."])
    return sqlite_shop


@pytest.mark.parametrize("role", ["member", "editor"])
def test_only_an_editor_reads_the_instructions_of_their_own_run(shop, role):
    shop.users.add("ann", role=role)
    ann = shop.as_user("ann")
    run = ann.run("Hello")

    for verb, fields in (("request", {"number": 2}), ("context", {}), ("export", {})):
        if role == "editor":
            assert "SECRET" in ann.call(f"runs.{verb}", id=run.id, **fields).model_dump_json()
        else:
            with pytest.raises(counterfoil.Forbidden, match="only editors, auditors and admins"):
                ann.call(f"runs.{verb}", id=run.id, **fields)
    loaded = ann.calls.show(ann.calls.list().items[0].id)
    assert ("SECRET" in loaded.model_dump_json()) == (role == "editor")
    for verb in ("show", "events", "timeline"):
        assert ("SECRET" in ann.call(f"runs.{verb}", id=run.id).model_dump_json()) == (role == "editor")
    for verb in ("replay", "check"):
        assert "SECRET" not in ann.call(f"runs.{verb}", id=run.id).model_dump_json()

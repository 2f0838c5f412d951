from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil import Invalid
from counterfoil.kernel.clock import format_duration, parse_duration
from counterfoil.project.folder import Folder
from tests.support.shop_tools import shop_file

CLEAN = '[agents.default]\ninstructions = "Grüße immer höflich."\nmax_time = "5m"\n'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_settings_read_the_same_however_they_were_saved(sqlite_world, encoding):
    sqlite_world.write("counterfoil.toml", CLEAN)
    clean = Folder.find(sqlite_world.root).settings()

    sqlite_world.write("counterfoil.toml", ("\n" + CLEAN).replace("\n", "\r\n\r\n").encode(encoding))

    assert Folder.find(sqlite_world.root).settings() == clean


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[agents.default]\nmax_step = 3", ["agents.default.max_step", "Did you mean 'max_steps'"]),
        ("[agent.default]", ["Did you mean 'agents'"]),
        ('[models.m]\napi = "scripted"\nprice = { input = 1, output = 1, cache_red = 1 }', ["'cache_read'"]),
        ('[tools.t]\napproval = { groop = "x" }', ["tools.t.approval.groop", "'group'"]),
        ("[models.m]\napi = scripted", ["not valid TOML", "line 2"]),
        pytest.param("a = " + "9" * 5000, ["not valid TOML"], id="a huge number"),
        ("[workers]\nlease = 30", ["workers.lease", '"30s"']),
        ('[models.m]\napi = "openai"\nmodel = "x"', ["models.m.api", "openai-chat"]),
        ('[models.m]\napi = "scripted"\napi_key_env = "sk-SECRET"', ["not the key itself"]),
    ],
)
def test_a_mistake_is_named_with_its_file_its_place_and_its_fix(sqlite_world, text, said):
    sqlite_world.write("counterfoil.toml", text)

    with pytest.raises(Invalid) as refusal:
        sqlite_world.run("Hello")

    assert [part for part in ("counterfoil.toml", *said) if part not in str(refusal.value)] == []
    assert "SECRET" not in str(refusal.value)


def break_the_settings(ctx):
    shop_file("counterfoil.toml").write_text("[broken")


def test_settings_that_break_in_the_middle_of_a_run_lose_nothing(sqlite_shop):
    good = (sqlite_shop.root / "counterfoil.toml").read_bytes()
    sqlite_shop.stock(after=break_the_settings)

    assert sqlite_shop.cli("run", "Refund A1").status == 2
    sqlite_shop.write("counterfoil.toml", good)

    assert sqlite_shop.runs.resume(id=sqlite_shop.runs.list().items[0].id).state == "succeeded"
    assert len(sqlite_shop.effects()) == 1


def test_the_project_is_the_nearest_folder_upward_with_settings(sqlite_world, monkeypatch):
    inner = sqlite_world.write("a/b/file", "").parent
    monkeypatch.chdir(inner)
    assert Folder.find().root == inner

    sqlite_world.write("counterfoil.toml", "")

    assert (Folder.find().root, Folder.find().working) == (sqlite_world.root, inner)


@given(st.integers(1, 10**12))
def test_a_duration_reads_back_as_it_is_written(milliseconds):
    duration = timedelta(milliseconds=milliseconds)

    assert parse_duration(format_duration(duration)) == duration

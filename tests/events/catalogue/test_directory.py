import json

import pytest

from counterfoil import Invalid, NotFound

OFFICIAL = "io.modelcontextprotocol.registry/official"


def tool(id, **more):
    return {"id": id, "name": id, **more}


def server(name, version="1.0", **more):
    return {"name": name, "description": f"Version {version}", "version": version, **more}


@pytest.fixture
def load(sqlite_world):
    def load(content, **options):
        sqlite_world.write("in.json", json.dumps(content))
        sqlite_world.directory.import_("in.json", **options)
        return sqlite_world.directory

    return load


def test_tools_come_in_bounded_alphabetical_pages(load):
    tools = [
        tool(name, disciplines=["d"] * (name != "beta"), tags=[name[0] + "x"])
        for name in ("zeta", "Éta", "beta", "Alpha")
    ]
    directory = load({"disciplines": [{"id": "d", "title": "Deep"}], "tools": tools})

    first = directory.tools(limit=3)
    assert ([each.name for each in first.items], first.total, first.next) == (["Alpha", "beta", "Éta"], 4, "3")
    assert [each.name for each in directory.tools(cursor=first.next).items] == ["zeta"]
    assert directory.tools(discipline="deep").total == directory.disciplines().items[0].tools == 3
    assert [each.name for each in directory.tools(query="zx", discipline="d").items] == ["zeta"]
    with pytest.raises(Invalid):
        directory.tools(limit=1001)


@pytest.mark.parametrize("order", [1, -1])
def test_any_source_id_resolves_and_a_derived_record_never_shadows_its_original(load, order):
    tools = [
        tool("orig", name="Same", source_ids=["a:1", "b:2"]),
        tool("fork", name="Same", derived_from="orig", source_ids=["orig", "b:2", "c:3"]),
        tool("fork of fork", derived_from="fork", source_ids=["a:1", "c:3"]),
    ]
    directory = load({"tools": tools[::order]})

    found = {name: directory.tool(name).id for name in ("orig", "a:1", "b:2", "same", "c:3", "fork")}
    assert found == {"orig": "orig", "a:1": "orig", "b:2": "orig", "same": "orig", "c:3": "fork", "fork": "fork"}
    assert directory.tool("orig").derived == ["fork"]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ({"tools": [tool("a", source_ids=["x"]), tool("b", source_ids=["x"])]}, "'a' and 'b' both claim the id 'x'"),
        ({"tools": [tool("a", derived_from="b"), tool("b", derived_from="a")]}, "derived from itself"),
        ({"tools": [tool("a", derived_from="gone")]}, "which is not in tools"),
        ({"tools": [tool("a", disciplines=["d"])]}, "names the discipline 'd'"),
        ({"tools": [tool("a", url="ftp://example.org")]}, "tools 'a': url"),
        ({"servers": [server("org.example/a"), {"description": "x"}]}, "server number 2: it has no name"),
        ({"servers": [server("org.example/a", packages="npm")]}, "'org.example/a': packages must be a list"),
        ({"mcpServers": {}}, "neither a directory"),
    ],
)
def test_a_faulty_directory_is_refused_and_the_old_one_stays(load, content, fault):
    directory = load({"tools": [tool("old")]})

    with pytest.raises(Invalid, match=fault):
        load(content)

    assert [each.id for each in directory.tools().items] == ["old"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda one: one,
        lambda one: [one],
        lambda one: {"data": {"servers": [one]}},
        lambda one: {"servers": [{"server": one}]},
    ],
)
def test_server_json_is_read_alone_or_in_a_registrys_wrapping(load, wrap):
    entry = server(
        "org.example/files",
        repository={"url": "https://example.org/files.git"},
        websiteUrl="data:text/html,x",
        packages=[{"registryType": "npm", "identifier": "@example/files"}],
        _meta={"publisher": {"deep": {"tags": ["disk"]}}},
    )
    found = load(wrap(entry)).tool("files")

    assert (found.id, found.packages, found.tags, found.url) == (
        "org.example/files",
        ["npm:@example/files"],
        ["disk"],
        None,
    )


def test_a_servers_versions_are_merged_and_the_latest_describes_it(load):
    entries = [
        {"server": server("org.example/a", "2.0"), "_meta": {OFFICIAL: {"isLatest": True}}},
        {"server": server("org.example/a", "1.0"), "_meta": {OFFICIAL: {"isLatest": False}}},
        {"server": server("org.example/spam"), "_meta": {OFFICIAL: {"status": "deleted"}}},
    ]
    directory = load({"servers": entries})

    assert (directory.tools().total, directory.tool("org.example/a@1.0").release) == (1, "2.0")
    with pytest.raises(NotFound):
        directory.tool("org.example/spam")


def test_merging_updates_the_record_that_shares_an_id_and_leaves_the_catalogue_alone(sqlite_world, load):
    load({"tools": [tool("ours", license="MIT", source_ids=["org.example/a"]), tool("other")]})

    directory = load([server("org.example/a", "3.0"), server("org.example/new")], merge=True, fresh_for="1ms")

    merged = directory.tool("org.example/a@3.0")
    assert (merged.id, merged.license, merged.release, directory.tools().total) == ("ours", "MIT", "3.0", 3)
    assert (merged.stale, merged.invented) == (True, False)
    assert (sqlite_world.catalogue.events().stale, sqlite_world.catalogue.events().invented) == (False, True)

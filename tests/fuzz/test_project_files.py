"""counterfoil.toml, instructions, skills, hooks, .mcp.json, output schemas and procedures."""

import json
import tomllib

from hypothesis import given

from counterfoil.context.discovery import discover
from counterfoil.kernel.jsontext import decode, encode
from counterfoil.models.formats.registry import wire_for
from counterfoil.project.folder import Folder
from counterfoil.project.model_settings import ModelSettings
from counterfoil.tools.hooks.config import parse_hooks
from counterfoil.tools.mcp.config import config_digest, load_server
from counterfoil.tools.schemas import Schema
from tests.fuzz.damage import cases, damaged_json, damaged_text, outcome, saved
from tests.models.conversation import APIS
from tests.support.shop import toml

SETTINGS = """
[models.default]
api = "scripted"
script = [{ calls = [{ name = "f", arguments = { n = 1 } }], delay = "5ms", usage = { input = 3 } }, "Done."]
price = { input = 0.2, output = 0.8 }
[models.big]
api = "anthropic"
model = "m"
base_url = "http://127.0.0.1:9/v1"
thinking = 2048
options = { metadata = { user_id = "u" } }
[agents.default]
max_cost = 1.5
max_time = "5m"
tools = ["memory.*"]
memory = { limit = 5 }
output_schema = { type = "object" }
[tools.ship]
url = "http://127.0.0.1:9/ship"
approval = { group = "managers", ttl = "24h" }
allow = ["group:staff"]
[answers]
engines = ["rlm"]
sandbox = { max_time = "10s" }
[retention]
semantic = "forever"
[server.oidc]
issuer = "http://127.0.0.1:9"
audience = "us"
"""
SKILL = """---
name: refunds
description: >
  Use when: a customer wants 20 percent back.
license: "MIT"
metadata: &m {version: 1.0, tags: [a, 'b']}
other: *m
---
# Refunds

Ask for the order first.
"""
INSTRUCTIONS = """Be brief. See @docs/tone.md, and (@./docs/tone.md#top).

> - @docs/a\\ b.md

`@docs/code.md` <!-- @docs/code.md -->

```
@docs/code.md
```
"""
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"$ref": "#/$defs/name"},
        "days": {"type": "array", "items": {"anyOf": [{"type": "integer"}, {"enum": ["all"]}]}},
    },
    "required": ["city", "days"],
    "additionalProperties": False,
    "$defs": {"name": {"type": "string", "pattern": "^[A-Z]"}},
}
KEYWORDS = [{"$ref": "#"}, "#", "#/properties/city", "#/$defs/name", "object", ["object", "null"], {"type": "object"}]
PROCEDURE = {
    "name": "note",
    "description": "Look, then remember.",
    "input_schema": SCHEMA,
    "preconditions": [{"value": "input.days", "fits": {"maxItems": 5}, "message": "Too long."}],
    "capabilities": ["scope:memory:read", "role:admin"],
    "steps": [
        {"id": "found", "action": "memory.recall", "arguments": {"query": {"$from": "input.city"}, "limit": 1}},
        {"id": "kept", "action": "memory.add", "arguments": {"text": {"$from": "found.items.0.text"}}},
    ],
    "output": [{"$from": "kept.id"}, {"$literal": {"$from": "nowhere"}}],
}
HOOKS = {
    "hooks": {
        "PreToolUse": [{"matcher": "re(fund)+", "hooks": [{"type": "command", "command": "true", "timeout": 10}]}],
        "PostToolUse": [{"matcher": "a, b", "hooks": [{"type": "command", "command": "echo", "args": ["1"]}]}],
    }
}
SERVERS = {
    "mcpServers": {
        "local": {"command": "${PYTHON:-python3}", "args": ["-m", 1], "env": {"A": "${HOME}"}, "cwd": "."},
        "far": {"type": "http", "url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "Bearer ${T:-x}"}},
    }
}


def json_files(*originals, more=()):
    as_text = (json.dumps(each, indent=1) for each in originals)
    return damaged_json(*originals, more=more).map(encode) | damaged_text(*as_text).map(saved)


@cases(30)
@given(
    text=damaged_text(SETTINGS, more=["inf", "nan", "1979-05-27", "[[", "true", "[x]\n", "a.b", "'''", "\\ud800"])
    | damaged_json(tomllib.loads(SETTINGS)).map(
        lambda tables: "\n".join(f"{json.dumps(name)} = {toml(table)}" for name, table in tables.items())
    )
)
def test_settings_are_read_or_refused(sqlite_world, text):
    sqlite_world.write("counterfoil.toml", saved(text))
    if settings := outcome(Folder.find(sqlite_world.root).settings):
        assert settings.model_validate(settings.model_dump(mode="json", exclude_unset=True)) == settings


@cases(20)
@given(
    text=damaged_text(SKILL, more=["---\n", "...\n", "!!binary ", "? ", "- ", '"\\U00110000"', '"\\ud800"', "%YAML "])
)
def test_a_skill_keeps_its_body_or_is_refused(sqlite_world, text):
    sqlite_world.write("skills/refunds/SKILL.md", saved(text))
    if found := outcome(discover, Folder.find(sqlite_world.root)):
        (skill,) = found.skills
        assert skill.name
        assert found.model_dump_json()
        if text.endswith("\n---\n# Refunds\n\nAsk for the order first.\n"):
            assert skill.body.endswith("Ask for the order first.")


@cases(20)
@given(text=damaged_text(INSTRUCTIONS, more=["@", " @~/", " @/", "../", " @AGENTS.md ", " @counterfoil.toml ", "<!--"]))
def test_instructions_import_each_file_once_and_never_a_private_one(sqlite_world, text):
    sqlite_world.write("counterfoil.toml", "# Private.")
    for name in ("tone", "a b", "code"):
        sqlite_world.write(f"docs/{name}.md", f"About {name}. @../AGENTS.md @tone.md")
    sqlite_world.write("AGENTS.md", saved(text))
    if found := outcome(discover, Folder.find(sqlite_world.root)):
        paths = [each.path for each in found.instructions]
        assert len(set(paths)) == len(paths)
        assert set(paths) <= {"AGENTS.md", "docs/tone.md", "docs/a b.md", "docs/code.md"}


@cases(10)
@given(data=json_files(HOOKS))
def test_hooks_are_read_or_refused(data):
    outcome(parse_hooks, data, "hooks.json")


@cases(10)
@given(data=json_files(SERVERS))
def test_mcp_servers_are_read_or_refused(sqlite_world, data):
    sqlite_world.write(".mcp.json", data)
    folder = Folder.find(sqlite_world.root)
    assert config_digest(folder)
    for name in SERVERS["mcpServers"]:
        outcome(load_server, folder, name)


@cases(20)
@given(schema=damaged_json(SCHEMA, SCHEMA | {"$schema": "http://json-schema.org/draft-07/schema#"}, more=KEYWORDS))
def test_every_api_can_be_asked_for_any_schema_that_is_accepted(schema):
    if outcome(Schema, schema, "output_schema"):
        for api in APIS:
            head, tail = wire_for(model := ModelSettings(api=api, model="m")).envelope(model, "", (), schema)
            assert decode(head + b"{}" + tail, max_depth=128)


@cases(10)
@given(data=json_files(PROCEDURE, more=[*KEYWORDS, {"$from": "input"}, {"$from": "found.items.0.0"}]))
def test_a_procedure_reads_back_as_it_was_added_or_is_refused(sqlite_world, data):
    sqlite_world.write("procedure.json", data)
    if added := outcome(sqlite_world.procedures.add, "procedure.json"):
        shown = sqlite_world.procedures.show(added.name)
        assert shown.definition == shown.definition.model_validate(json.loads(data))
        assert shown.model_dump_json()

"""Rewrites a tool's parameter schema into a form that providers accept.

Providers want an object with `properties` at the root, no choice between schemas there, and `items` on every array.
What is offered accepts all that the original does, and arguments keep their shape, so the original still checks them.
"""

from collections.abc import Set
from typing import Any

from counterfoil.models.contract import OfferedTool
from counterfoil.models.formats.base import Json, dump

_TABLES = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else")
_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "$ref", "not", "enum", "const")
_DEFINITIONS = ("$defs", "definitions")


def offered(tool: OfferedTool, refused_keywords: Set[str]) -> OfferedTool:
    schema, description = tool.schema, tool.description
    if rules := {key: schema[key] for key in _NOT_AT_THE_ROOT if key in schema}:
        properties, required = _fields(schema, schema, set())
        schema = {key: schema[key] for key in _DEFINITIONS if key in schema} | {"properties": properties}
        schema |= {"required": required} if required else {}
        if rules.keys() != {"$ref"}:
            description += f"\n\nThe arguments must also fit this JSON Schema: {dump(rules).decode()}"
    schema = schema | {"type": "object", "properties": schema.get("properties", {})}
    return OfferedTool(tool.name, description.lstrip(), with_items(schema, refused_keywords))


def _fields(schema: object, root: Json, followed: set[str]) -> tuple[Json, list[str]]:
    """Every property that some branch of `schema` names, and those that all of its branches require."""
    if not isinstance(schema, dict):
        return {}, []
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))
    parts = [_fields(part, root, followed) for part in schema.get("allOf", ())]
    if (reference := schema.get("$ref")) and reference not in followed:
        table, _, name = reference.removeprefix("#/").partition("/")
        target = root.get(table, {}).get(name) if table in _DEFINITIONS else None
        parts.append(_fields(target, root, followed | {reference}))
    for keyword in ("anyOf", "oneOf"):
        if branches := [_fields(branch, root, followed) for branch in schema.get(keyword, ())]:
            parts.append(_any_of(branches))
    for named, needed in parts:
        properties |= {name: value for name, value in named.items() if name not in properties}
        required += [name for name in needed if name not in required]
    return properties, required


def _any_of(branches: list[tuple[Json, list[str]]]) -> tuple[Json, list[str]]:
    names = dict.fromkeys(name for named, _ in branches for name in named)
    properties = {name: _either([named[name] for named, _ in branches if name in named]) for name in names}
    return properties, [name for name in branches[0][1] if all(name in needed for _, needed in branches)]


def _either(schemas: list[Any]) -> Any:
    distinct = list({dump(schema): schema for schema in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def with_items(schema: Any, refused_keywords: Set[str] = frozenset()) -> Any:
    """`schema` with one schema for the `items` of each array, a tuple's too."""
    if isinstance(schema, list):
        return [with_items(each, refused_keywords) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key not in refused_keywords}
    for key in kept.keys() & _NESTED:
        kept[key] = with_items(kept[key], refused_keywords)
    for key in kept.keys() & _TABLES:
        kept[key] = {name: with_items(child, refused_keywords) for name, child in kept[key].items()}
    declared, items = kept.get("type"), kept.get("items")
    if "array" in (declared if isinstance(declared, list) else [declared]) and not isinstance(items, dict):
        if isinstance(items, list):  # A tuple, as draft 7 writes it.
            kept["prefixItems"], items = items, kept.pop("additionalItems", True)
        places = kept.get("prefixItems", [])
        if items is False:
            kept["maxItems"] = len(places)
        kept["items"] = _either(places) if places and kept.get("maxItems") == len(places) else {}
    return kept

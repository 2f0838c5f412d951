"""Fits a JSON Schema for the final answer to what each provider can enforce.

A provider enforces a subset of JSON Schema and refuses the rest, and some servers ignore the request altogether. So the
model is always told the whole schema in words, and whoever receives the answer still checks it.
"""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from counterfoil.models.formats.base import Json, dump
from counterfoil.models.formats.tool_schemas import with_items

_TABLES = ("properties", "$defs", "definitions")
_COMMON = {"type", "description", "title", "enum", "const", "required", "additionalProperties", "items", "anyOf"}
_COMMON |= {"$ref", *_TABLES}
_STRICT = _COMMON | {"pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"}
_TYPING = {"type", "enum", "const", "anyOf", "$ref"}
_MAX_OPTIONAL, _MAX_UNIONS = 24, 16
"""The most properties of each kind that Anthropic compiles into a grammar."""


class _Inexpressible(Exception):
    pass


def with_schema_prompt(system: str, schema: Json | None) -> str:
    """`system`, followed by a request for an answer that fits `schema`."""
    if schema is None:
        return system
    request = f"Give your final answer as JSON alone, valid against this JSON Schema: {dump(schema).decode()}"
    return f"{system}\n\n{request}" if system else request


def for_openai(schema: Json | None) -> Json | None:
    """The format to ask for, or `None` when the answer is not a plain object, which OpenAI requires it to be."""
    if schema is None or schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum"}:
        return None
    if "properties" not in schema:
        return None
    return {"name": "answer", "schema": with_items(schema), "strict": _is_strict(schema)}


def _is_strict(schema: object) -> bool:
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT or not schema.keys() & _TYPING:
        return False
    if ("$ref" in schema and len(schema) > 1) or (_allows(schema, "array") and "items" not in schema):
        return False
    if _allows(schema, "object"):
        all_required = "properties" in schema and set(schema["properties"]) == set(schema.get("required", ()))
        if not all_required or schema.get("additionalProperties") is not False:
            return False
    return all(map(_is_strict, _children(schema)))


def for_anthropic(schema: Json | None) -> Json | None:
    """`schema` with its objects closed and its finer constraints left out, or `None` if it cannot be put so."""
    try:
        narrowed = _narrowed(schema)
        _check_references(narrowed)
    except (_Inexpressible, CycleError):
        return None
    optional, unions = _complexity(narrowed, narrowed, {})
    return narrowed if optional <= _MAX_OPTIONAL and unions <= _MAX_UNIONS else None


def _complexity(schema: Json, root: Json, counted: dict[str, tuple[int, int]]) -> tuple[int, int]:
    """How many properties are optional, and how many are unions. A definition counts each time that it is used."""
    if reference := schema.get("$ref"):
        if reference not in counted:
            _, table, name = reference.split("/", 2)
            counted[reference] = _complexity(root[table][name], root, counted)
        return counted[reference]
    named = schema.get("properties", {})
    optional = len(named.keys() - set(schema.get("required", ())))
    unions = sum("anyOf" in child or isinstance(child.get("type"), list) for child in named.values())
    used = _children(schema | {"$defs": {}, "definitions": {}})
    below = [_complexity(child, root, counted) for child in used]
    return optional + sum(each[0] for each in below), unions + sum(each[1] for each in below)


def _narrowed(schema: object) -> Json:
    if not isinstance(schema, dict) or not schema.keys() & _TYPING or "prefixItems" in schema:
        raise _Inexpressible
    kept = {key: value for key, value in schema.items() if key in _COMMON}
    if literals := [*schema.get("enum", ()), *([schema["const"]] if "const" in schema else ())]:
        if any(isinstance(each, dict | list) for each in literals):
            raise _Inexpressible
        kept.pop("type", None)  # As Anthropic's SDK does. The literals say it already.
    if _allows(schema, "object"):
        named = schema.get("properties", {})
        open_ended = schema.get("additionalProperties", not named) is not False or "patternProperties" in schema
        if open_ended or schema.keys() & {"allOf", "oneOf", "anyOf", "if"} or {*schema.get("required", ())} - {*named}:
            raise _Inexpressible
        kept["additionalProperties"] = False
    for table in _TABLES:
        if table in schema:
            kept[table] = {name: _narrowed(child) for name, child in schema[table].items()}
    if "anyOf" in schema:
        kept["anyOf"] = list(map(_narrowed, schema["anyOf"]))
    if "items" in schema:
        kept["items"] = _narrowed(schema["items"])
    return kept


def _check_references(root: Json) -> None:
    """Anthropic takes references to a schema's own definitions, so long as none leads back to itself."""
    named = {f"#/{table}/{name}": child for table in _TABLES for name, child in root.get(table, {}).items()}
    if not named.keys() >= set(_references(root)):
        raise _Inexpressible
    TopologicalSorter({name: _references(child) for name, child in named.items()}).prepare()


def _references(schema: Json) -> list[str]:
    below = [reference for child in _children(schema) for reference in _references(child)]
    return [schema["$ref"], *below] if "$ref" in schema else below


def _children(schema: Json) -> list[Any]:
    named = [child for table in _TABLES for child in schema.get(table, {}).values()]
    return [*named, *schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())]


def _allows(schema: Json, kind: str) -> bool:
    declared: Any = schema.get("type")
    return declared == kind or (isinstance(declared, list) and kind in declared)

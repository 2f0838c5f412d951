"""Reads a call's arguments for its limits: as an exact amount, or in a form that equal values share."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Context, Decimal
from typing import Any
from uuid import UUID

from counterfoil.kernel import jsontext

EXACT = Context(prec=2000)
"""Wide enough that no sum of what `number_in` accepts is rounded."""

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,399})(\.[0-9]{1,200})?([eE][+-]?[0-4]?[0-9]{1,2})?")


def value_at(arguments: Any, path: str) -> Any:
    """`None` if it is missing."""
    for name in path.split("."):
        arguments = arguments.get(name) if isinstance(arguments, dict) else None
    return arguments


def number_in(value: Any) -> Decimal | None:
    """A JSON number, or a decimal that JSON carries as text."""
    return Decimal(str(value)) if type(value) in (int, float, str) and _NUMBER.fullmatch(str(value)) else None


def canonical_at(arguments: dict[str, Any], schema: dict[str, Any], path: str) -> Any:
    """The same JSON for every spelling of one number, instant, UUID or set. Other text is taken exactly as it is."""
    schemas = [schema]
    for name in path.split("."):
        schemas = _of_field(_alternatives(schemas, schema), name)
    return _canonical(value_at(arguments, path), schemas, schema)


def _canonical(value: Any, schemas: list[Any], root: dict[str, Any]) -> Any:
    schemas = _alternatives(schemas, root)
    if isinstance(value, dict):
        given = sorted(name for name in value if value[name] is not None)
        return ["object", [[name, _canonical(value[name], _of_field(schemas, name), root)] for name in given]]
    if isinstance(value, list):
        items = [_canonical(item, _of_item(schemas, place), root) for place, item in enumerate(value)]
        is_set = any(each.get("uniqueItems") for each in schemas)
        return ["array", sorted(items, key=jsontext.encode) if is_set else items]
    is_text = isinstance(value, str) and not any(map(_takes_numbers, schemas))
    if not is_text and (number := number_in(value)) is not None:
        return ["number", str(EXACT.normalize(number or Decimal(0)))]
    if isinstance(value, str):
        formats = [str(each.get("format")) for each in schemas]
        with suppress(ValueError, OverflowError):
            if "date-time" in formats:
                instant = datetime.fromisoformat(value.upper())
                return (instant.astimezone(UTC) if instant.tzinfo else instant).isoformat()
            if any(each.startswith("uuid") for each in formats):
                return str(UUID(value))
    return value


def _takes_numbers(schema: dict[str, Any]) -> bool:
    types = schema.get("type")
    return any(each in ("number", "integer") for each in (types if isinstance(types, list) else [types]))


def _of_field(schemas: list[dict[str, Any]], name: str) -> list[Any]:
    return [each.get("properties", {}).get(name, each.get("additionalProperties")) for each in schemas]


def _of_item(schemas: list[dict[str, Any]], place: int) -> list[Any]:
    return [next(iter(each.get("prefixItems", [])[place:]), each.get("items")) for each in schemas]


def _alternatives(schemas: list[Any], root: dict[str, Any]) -> list[dict[str, Any]]:
    """These schemas, with all that they refer to or are a union of."""
    found: dict[int, dict[str, Any]] = {}
    rest = list(schemas)
    while rest:
        if isinstance(schema := rest.pop(), dict) and id(schema) not in found:
            found[id(schema)] = schema
            rest += [each for keyword in ("anyOf", "oneOf", "allOf") for each in schema.get(keyword, ())]
            if (reference := schema.get("$ref", "")).startswith("#/"):
                rest.append(value_at(root, reference[2:].replace("/", ".")))
    return list(found.values())

"""Makes up a plain value of the shape that a JSON Schema asks for. It may still break a pattern or a bound."""

from typing import Any

_BY_TYPE = {"string": "1", "integer": 1, "number": 1, "boolean": True, "array": [], "null": None}
_DEEPEST = 20


def placeholder(schema: dict[str, Any]) -> Any:
    def of(node: dict[str, Any], depth: int) -> Any:
        if depth > _DEEPEST:
            return None
        if "$ref" in node:
            return of(schema.get("$defs", {}).get(node["$ref"].rpartition("/")[2], {}), depth + 1)
        if given := [node["const"]] if "const" in node else node.get("enum") or node.get("examples"):
            return given[0]
        if forms := node.get("anyOf") or node.get("oneOf"):
            return None if {"type": "null"} in forms else of(forms[0], depth + 1)
        if node.get("type") == "object":
            return {name: of(node.get("properties", {}).get(name, {}), depth + 1) for name in node.get("required", ())}
        return _BY_TYPE.get(str(node.get("type")), "Done.")

    return of(schema, 0)

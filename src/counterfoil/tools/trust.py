"""Which tools bring in untrusted text, which let something out, and which results can hold no prose."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from counterfoil.project.settings import ToolPolicy, TrustMode
from counterfoil.tools.spec import ToolSpec

T = TypeVar("T")

_PASS_IT_ON = ("agent:", "memory.add", "memory.recall")
"""What these are given keeps its mark, and what they give back has the mark of where it came from."""
_OUR_OWN = ("builtin", "skill")
_TIME_FORMATS = {"date", "date-time", "time", "duration"}
_NUMBER_OR_TIME = re.compile(r"[-+:.0-9 eETZPYMWDHS]{1,64}")
_DECIMAL_IN = [{"type": "number"}, {"type": "string"}]
DECIMAL_OUT = {"type": "string", "$comment": "decimal"}
"""A decimal's schemas, as a value is read and as it is written."""
_MAX_DEPTH = 16


def with_trust(
    spec: ToolSpec, declared: Mapping[str, Any], policies: Iterable[ToolPolicy], mode: TrustMode
) -> ToolSpec:
    """`declared` is what `@tool` was given. Each of `policies` overrides that, and the ones before it."""
    said = [ToolPolicy(**declared), *policies] if declared else list(policies)
    passes_on = spec.name.startswith(_PASS_IT_ON)
    trusted = _last(each.results_trusted for each in said)
    if trusted is None and not passes_on and spec.kind not in _OUR_OWN and (mode == "declared" or spec.kind == "mcp"):
        trusted = False
    outbound = _last(each.outbound for each in said)
    outbound = spec.effect == "read" and (spec.kind == "mcp" and not trusted if outbound is None else outbound)
    lets_out = outbound or (spec.effect != "read" and not passes_on)
    after = _last(each.after_untrusted for each in said) or ("confirm" if lets_out else None)
    results = None if trusted is None else "trusted" if trusted else "untrusted"
    after = None if after == "allow" and not lets_out else after
    return spec.model_copy(update={"results": results, "outbound": outbound, "after_untrusted": after})


def _last(values: Iterable[T | None]) -> T | None:
    return next((each for each in reversed(list(values)) if each is not None), None)


def own_result_type(spec: ToolSpec) -> dict[str, Any] | None:
    """A server's schema vouches for nothing, since it can name a field or a choice with any sentence."""
    return None if spec.kind == "mcp" else spec.output_schema


def holds_no_prose(schema: dict[str, Any] | None) -> bool:
    """Whether a type is made only of numbers, booleans, dates and enums."""

    def check(node: Any, depth: int) -> bool:
        if not isinstance(node := _resolved(node, schema), dict) or depth > _MAX_DEPTH:
            return False
        if "enum" in node or "const" in node or DECIMAL_OUT.items() <= node.items():
            return True
        if forms := node.get("anyOf") or node.get("oneOf"):
            is_decimal = [{"type": each.get("type")} for each in forms[:2] if isinstance(each, dict)] == _DECIMAL_IN
            return all(check(each, depth + 1) for each in forms[2 * is_decimal :])
        kinds = node.get("type", ())
        return bool(kinds) and all(
            of_kind(node, each, depth) for each in ([kinds] if isinstance(kinds, str) else kinds)
        )

    def of_kind(node: dict[str, Any], kind: str, depth: int) -> bool:
        if kind == "string":
            return node.get("format") in _TIME_FORMATS
        if kind == "array":
            items = [*node.get("prefixItems", ()), *([node["items"]] if "items" in node else ())]
            return bool(items) and all(check(each, depth + 1) for each in items)
        if kind == "object":
            fields = node.get("properties")
            closed = not (node.get("additionalProperties") or node.get("patternProperties"))
            return bool(fields) and closed and all(check(each, depth + 1) for each in node["properties"].values())
        return True

    return check(schema, 0)


def is_prose_free(schema: dict[str, Any] | None, text: str, structured: bool) -> bool:
    """Whether a result is of such a type. A schema lets in more than it names, so the value is looked at too."""
    if not holds_no_prose(schema):
        return False
    named = set(_names_and_choices(schema))

    def check(each: Any) -> bool:
        if isinstance(each, dict):
            return named.issuperset(each) and all(map(check, each.values()))
        if isinstance(each, list):
            return all(map(check, each))
        return not isinstance(each, str) or each in named or bool(_NUMBER_OR_TIME.fullmatch(each))

    return check(json.loads(text) if structured else text)


def _names_and_choices(node: Any) -> Iterable[str]:
    if isinstance(node, list):
        for each in node:
            yield from _names_and_choices(each)
    elif isinstance(node, dict):
        for keyword, value in node.items():
            if keyword in ("properties", "enum") and isinstance(value, dict | list):
                yield from (each for each in value if isinstance(each, str))
            elif keyword == "const" and isinstance(value, str):
                yield value
            yield from _names_and_choices(value)


def _resolved(node: Any, root: Any) -> Any:
    if isinstance(node, dict) and isinstance(ref := node.get("$ref"), str):
        return root.get("$defs", {}).get(ref.removeprefix("#/$defs/"))
    return node

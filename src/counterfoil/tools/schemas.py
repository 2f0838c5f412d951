"""JSON Schema 2020-12 validation, with no network, no files and no pattern that can take exponential time."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs

from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Invalid
from counterfoil.tools.argument_coercion import coerce

MAX_SCHEMA_BYTES = 256 * 1024

# A step back may scan the whole of a text, so the larger a value is, the fewer steps each match in it is allowed.
_BACKTRACKING_BUDGET = 2**28
_MIN_BACKTRACKS, _MAX_BACKTRACKS = 2**8, 2**16


class Schema:
    def __init__(self, schema: Any, name: str) -> None:
        """Raises `Invalid`, calling the schema `name`, if it is not one or cannot be checked safely."""
        self._schema = schema
        try:
            self._text = jsontext.encode(schema)
            self._linear = _linear(self._text)
        except (ValueError, TypeError, RecursionError, jsonschema_rs.ReferencingError) as error:
            cause = str(getattr(error, "message", error)).partition("\n")[0]
            hint = "Use JSON Schema 2020-12, with no remote $ref."
            raise Invalid("invalid_schema", f"{name} cannot be used: {cause}.", hint) from None

    def problem(self, value: Any) -> str | None:
        """Where and how `value` breaks the schema, or `None` if it does not."""
        try:
            if self._validator(value).is_valid(value):
                return None
            return "; ".join(islice(self._explain(value), 5))
        except ValueError:  # Such as text that holds half of a surrogate pair.
            return "it holds text that is not valid Unicode"

    def coerced(self, value: Any, *, text: bool = True) -> Any:
        """`value` with a null for an optional property left out and, with `text`, `"40"` or `"[1]"` decoded."""
        try:
            return coerce(value, self._validator(value).iter_errors, text=text)
        except ValueError:  # `problem` says what is wrong with it.
            return value

    def with_defaults(self, value: Any) -> Any:
        """A valid `value` with the defaults of its missing properties, unless they would make it invalid."""
        filled = _fill(self._schema, value)
        return value if self.problem(filled) else filled

    def _validator(self, value: Any) -> jsonschema_rs.Validator:
        if self._linear is not None:
            return self._linear
        steps = _BACKTRACKING_BUDGET >> len(repr(value)).bit_length()
        return _backtracking(self._text, min(max(steps, _MIN_BACKTRACKS), _MAX_BACKTRACKS))

    def _explain(self, value: Any) -> Iterator[str]:
        for error in self._validator(value).iter_errors(value):
            place = ".".join(map(str, error.instance_path))
            message = error.message if len(error.message) <= 300 else f"{error.message[:100]} … {error.message[-200:]}"
            yield f"{place}: {message}" if place else message


@lru_cache(maxsize=512)
def _linear(text: bytes) -> jsonschema_rs.Validator | None:
    """`None` for a good schema whose patterns, having look-around or back-references, need backtracking."""
    if len(text) > MAX_SCHEMA_BYTES:
        raise ValueError(f"it is larger than {MAX_SCHEMA_BYTES:,} bytes")
    schema = jsontext.decode(text)
    if not isinstance(schema, dict | bool):
        raise ValueError("a schema is an object")
    try:
        return jsonschema_rs.validator_for(schema, offline=True, pattern_options=jsonschema_rs.RegexOptions())
    except jsonschema_rs.ValidationError:
        _backtracking(text, _MAX_BACKTRACKS)
        return None


@lru_cache(maxsize=512)
def _backtracking(text: bytes, steps: int) -> jsonschema_rs.Validator:
    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=steps)
    return jsonschema_rs.validator_for(jsontext.decode(text), offline=True, pattern_options=options)


def _fill(schema: Any, value: Any) -> Any:
    if not isinstance(schema, dict) or not isinstance(value, dict):
        return value
    properties = {name: item for name, item in schema.get("properties", {}).items() if isinstance(item, dict)}
    missing = {name: item["default"] for name, item in properties.items() if "default" in item and name not in value}
    return {name: _fill(properties.get(name), item) for name, item in value.items()} | missing

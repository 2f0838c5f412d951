"""Strict JSON decoding and lossless JSON encoding, for values that come from outside."""

import json
import math
from functools import partial
from typing import Any, NoReturn

MAX_DEPTH = 64

_encoder = partial(json.JSONEncoder, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_AS_GIVEN = _encoder()
SORTED = _encoder(sort_keys=True)


class BadJson(ValueError):
    """The text or value is not JSON that every reader would understand alike. The message says why."""


def encode(value: Any, *, sort_keys: bool = False) -> bytes:
    """Compact UTF-8. Large integers stay exact, and a lone surrogate is escaped."""
    text = (SORTED if sort_keys else _AS_GIVEN).encode(value)
    # Python's escape for a surrogate is also JSON's, and one can only occur inside a string.
    return text.encode("utf-8", "backslashreplace")


def decode(text: str | bytes, *, max_depth: int = MAX_DEPTH) -> Any:
    """Parse JSON, refusing duplicate keys, numbers that are not finite, and nesting past `max_depth`."""
    try:
        value = json.loads(text, object_pairs_hook=_unique, parse_constant=_not_finite, parse_float=_finite)
    except RecursionError:
        raise BadJson(f"it is nested more than {max_depth} levels deep") from None
    except json.JSONDecodeError as error:
        raise BadJson(f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}") from None
    except ValueError as error:
        raise BadJson(str(error)) from None
    if isinstance(text, bytes) or text.count("[") + text.count("{") > max_depth:
        check_depth(value, max_depth)
    return value


def check_depth(value: Any, max_depth: int = MAX_DEPTH) -> None:
    level = [value]
    for _ in range(max_depth + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not containers:
            return
        level = [item for container in containers for item in container]
    raise BadJson(f"it is nested more than {max_depth} levels deep")


def well_formed(text: str) -> str:
    """`text` with each lone surrogate replaced by U+FFFD, for readers that refuse them, as providers do."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def portable(value: Any) -> Any:
    """A JSON value with every string in it well formed."""
    return json.loads(well_formed(json.dumps(value, ensure_ascii=False)))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise BadJson(f"the key {key[:80]!r} appears twice")
        found[key] = value
    return found


def _finite(written: str) -> float:
    number = float(written)
    return number if math.isfinite(number) else _not_finite(written)


def _not_finite(written: str) -> NoReturn:
    raise BadJson(f"{written[:40]} is not a finite number")

"""Coerces a model's mistyped tool arguments, where the schema leaves no doubt of what was meant."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeAlias

from jsonschema_rs import ValidationError, ValidationErrorKind

from counterfoil.kernel import jsontext

_Path: TypeAlias = tuple[str | int, ...]
_Repairs: TypeAlias = dict[_Path, Any]

_OMIT = object()
_ROUNDS = 4  # JSON text that is decoded may hold more of it.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")
_TYPES = {
    list: {"array"},
    dict: {"object"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"integer", "number"},
}


def coerce(value: Any, errors_in: Callable[[Any], Iterable[ValidationError]], *, text: bool) -> Any:
    """`value` without the nulls that stand for optional properties and, with `text`, with JSON text decoded.

    Only what the schema refuses is touched, and `value` comes back as it was unless the whole of it then fits.
    """
    mended = value
    for _ in range(_ROUNDS):
        if not (errors := list(errors_in(mended))):
            return mended
        if not (repairs := _repairs(errors, text)):
            break
        mended = _apply(mended, (), repairs)
    return value


def _repairs(errors: list[ValidationError], text: bool) -> _Repairs | None:
    """`None` if some error has no repair. One repair may answer several errors in the same place."""
    repairs: _Repairs = {}
    unanswered = set()
    for error in errors:
        if found := _repair(error, text):
            repairs |= found
        else:
            unanswered.add(tuple(error.instance_path))
    return repairs if unanswered <= repairs.keys() else None


def _repair(error: ValidationError, text: bool) -> _Repairs | None:
    path = tuple(error.instance_path)
    if error.instance is None:
        # In a map, as opposed to a declared property, a null may be meant to clear the entry.
        steps = error.evaluation_path
        return {path: _OMIT} if path and ("properties", path[-1]) in pairwise(steps) else None
    match error.kind:
        case ValidationErrorKind.AnyOf(branches) | ValidationErrorKind.OneOfNotValid(branches):
            readings = [repairs for branch in branches if (repairs := _repairs(branch, text))]
            return readings[0] if readings and all(each == readings[0] for each in readings) else None
        case ValidationErrorKind.Type(types) if text and isinstance(error.instance, str):
            with suppress(jsontext.BadJson):
                decoded = jsontext.decode(error.instance)
                plain = isinstance(decoded, list | dict | bool) or _NUMBER.fullmatch(error.instance)
                if plain and not _TYPES[type(decoded)].isdisjoint(types):
                    return {path: decoded}
    return None


def _apply(value: Any, path: _Path, repairs: _Repairs) -> Any:
    if path in repairs:
        return repairs[path]
    if isinstance(value, list):
        return [_apply(item, (*path, place), repairs) for place, item in enumerate(value)]
    if isinstance(value, dict):
        items = ((name, _apply(item, (*path, name), repairs)) for name, item in value.items())
        return {name: item for name, item in items if item is not _OMIT}
    return value

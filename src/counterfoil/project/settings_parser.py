"""Parses and validates counterfoil.toml, with errors that name the key at fault."""

import tomllib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from counterfoil.kernel.contract import dotted, problems
from counterfoil.kernel.errors import Invalid, suggest
from counterfoil.project.settings import Settings

R = TypeVar("R", bound=BaseModel)


def parse_settings(text: str, name: str) -> Settings:
    try:
        return validate_table(Settings, tomllib.loads(text), name)
    except (ValueError, RecursionError) as error:  # For a number of thousands of digits, not a TOMLDecodeError.
        hint = 'Correct that line. Text needs straight double quotes, as in model = "qwen3".'
        raise Invalid("invalid_settings", f"{name} is not valid TOML: {error}.", hint) from None


def validate_table(model: type[R], values: Mapping[str, object], name: str) -> R:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        for item in error.errors():
            if item["type"] == "extra_forbidden":
                *table, key = item["loc"]
                message = f"{name} has an unknown key, {dotted(item['loc'])}."
                raise Invalid("invalid_settings", message, suggest(str(key), _keys_of(model, table))) from None
        raise Invalid("invalid_settings", f"{name}: {problems(error)}.", "Correct that value.") from None


def _keys_of(model: type[BaseModel], table: Sequence[int | str]) -> list[str]:
    steps = iter(table)
    for step in steps:
        annotation: Any = model.model_fields[str(step)].annotation
        if getattr(annotation, "__origin__", None) in (dict, list):
            next(steps, None)  # The user's own name for one table of several, as in [models.NAME].
        options = (annotation, *get_args(annotation))
        model = next(option for option in options if isinstance(option, type) and issubclass(option, BaseModel))
    return list(model.model_fields)

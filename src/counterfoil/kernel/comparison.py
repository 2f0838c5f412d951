"""A comparison of one argument with a value, written as text: `amount > 1000`, or `payee.country != "DE"`."""

import json
import operator
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple, Self

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_WRITTEN = re.compile(rf"\s*([\w-]+(?:\.[\w-]+)*)\s*({'|'.join(_OPERATORS)})(.+)", re.DOTALL)


class Comparison(NamedTuple):
    path: tuple[str, ...]
    operator: str
    value: Decimal | str | bool | None

    @classmethod
    def parse(cls, written: str) -> Self:
        try:
            if found := _WRITTEN.fullmatch(written):
                value = json.loads(found[3], parse_float=Decimal, parse_int=Decimal)
                if isinstance(value, Decimal | str | bool | None):
                    return cls(tuple(found[1].split(".")), found[2], value)
        except (ValueError, RecursionError):
            pass
        raise ValueError('it must compare an argument with a JSON value, as in amount > 1000 or currency != "EUR"')

    def holds(self, arguments: Any) -> bool | None:
        """`None` if the argument is missing, or cannot be compared. A decimal that JSON carries as text is a number."""
        try:
            for name in self.path:
                arguments = arguments[name]
            if isinstance(self.value, Decimal):
                arguments = Decimal(str(arguments))
            elif type(arguments) is not type(self.value) and None not in (arguments, self.value):
                return None
            return _OPERATORS[self.operator](arguments, self.value)
        except (LookupError, TypeError, InvalidOperation):
            return None

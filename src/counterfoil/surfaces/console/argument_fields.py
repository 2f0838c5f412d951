"""The form fields in which an approver edits a call's arguments. Each value keeps its JSON type."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Invalid
from counterfoil.runs.contract.approvals_and_calls import ApprovalView

_KINDS: dict[type, str] = {bool: "true or false", int: "a number", float: "a number", str: "text in double quotes"}
_KINDS |= {list: "a JSON list", dict: "a JSON object"}


@dataclass(frozen=True)
class ArgumentField:
    argument: str
    value: Any

    @property
    def name(self) -> str:
        return f"argument.{self.argument}"

    @property
    def is_text(self) -> bool:
        """Other text is shown as JSON, since a browser would drop its line ends, and hide what is invisible."""
        return isinstance(self.value, str) and self.value.isprintable()

    @property
    def wanted(self) -> str:
        return "text" if self.is_text else _KINDS.get(type(self.value), "JSON")

    @property
    def written(self) -> str:
        if self.is_text or self.value is None:
            return self.value or ""
        readable = json.dumps(self.value, ensure_ascii=False)
        return readable if readable.isprintable() else json.dumps(self.value)

    def read(self, written: str) -> Any:
        if self.is_text:
            return written
        wrong = Invalid("invalid_request", f"{self.argument} must be {self.wanted}.", "Nothing was approved.")
        try:
            value = jsontext.decode(written)
        except jsontext.BadJson:
            raise wrong from None
        if self.value is not None and _KINDS.get(type(value)) != self.wanted:
            raise wrong
        return value


def fields_of(approval: ApprovalView) -> list[ArgumentField]:
    return [ArgumentField(name, (approval.arguments or {}).get(name)) for name in approval.may_edit]


def changes_in(form: Mapping[str, Any], approval: ApprovalView) -> dict[str, Any]:
    given = ((field, form.get(field.name)) for field in fields_of(approval))
    return {
        field.argument: field.read(text) for field, text in given if isinstance(text, str) and text != field.written
    }

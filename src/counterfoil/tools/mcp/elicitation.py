"""MCP elicitation: a server's form, put to the run's owner as one question for each field."""

from contextlib import suppress
from typing import Any, Self

import mcp_types as types
from pydantic import Field, ValidationError

from counterfoil.kernel import jsontext
from counterfoil.kernel.contract import Record
from counterfoil.kernel.errors import Invalid
from counterfoil.tools.mcp.config import Server
from counterfoil.tools.schemas import Schema

DECLINE, SKIP = "/decline", "/skip"
MAX_FIELDS = 20
MAX_CHOICES = 50
MAX_CHARACTERS = 1500

_CONFIRM = "Accept"
_WANTED = {"string": "", "integer": "Give a whole number.", "number": "Give a number."}


class Form(Record):
    """It is JSON, so that a run can keep one that is half filled in."""

    heading: str
    fields: list[tuple[str, dict[str, Any]]]
    """The name and schema of each that is still to be asked for."""
    required: list[str]
    content: dict[str, Any] = Field(default_factory=dict)
    problem: str | None = None
    """What was wrong with the last answer."""

    @classmethod
    def of(cls, server: Server, params: types.ElicitRequestParams) -> Self | None:
        """`None` if it cannot be put as questions."""
        if not isinstance(params, types.ElicitRequestFormParams):
            return None
        heading = f"The MCP server '{server.name}' asks: {server.secrets.hide(params.message)[:MAX_CHARACTERS]}"
        schema = params.requested_schema
        fields, required = schema.get("properties", {}), schema.get("required")
        if isinstance(fields, dict) and len(fields) <= MAX_FIELDS:
            with suppress(ValidationError):
                form = cls(heading=heading, fields=list(fields.items()), required=required or [])
                if all(_can_be_asked(field) for _, field in form.fields):
                    return form
        return None

    def question(self) -> tuple[str, tuple[str, ...]]:
        """The text and the choices of the next question."""
        if not self.fields:
            return self.heading, (_CONFIRM, DECLINE)
        name, schema = self.fields[0]
        ways_out = (DECLINE,) if name in self.required else (SKIP, DECLINE)
        label = ": ".join(str(each) for each in (schema.get("title") or name, schema.get("description")) if each)
        lines = [self.heading, label[:MAX_CHARACTERS], *filter(None, [self.problem])]
        if options := _options(schema):
            return "\n".join(lines), (*options, *ways_out)
        listed = ", ".join(_options(schema["items"])) if schema["type"] == "array" else None
        wanted = f"Give any of these, with commas between: {listed}." if listed else _WANTED[schema["type"]]
        return "\n".join([*lines, f"{wanted} You may also answer {' or '.join(ways_out)}.".strip()]), ()

    def answered(self, answer: str | None) -> Self | types.ElicitResult:
        """The form with that answer in it or, if nothing is left to ask, the reply to the server."""
        if answer is None or answer.strip() == DECLINE:
            return types.ElicitResult(action="cancel" if answer is None else "decline")
        if not self.fields:
            return types.ElicitResult(action="accept", content={})
        (name, schema), *rest = self.fields
        content = dict(self.content)
        if answer.strip() != SKIP:
            content[name] = _value(schema, answer)
            problem = Schema(schema, "The field").problem(content[name])
        else:
            problem = "it cannot be skipped" if name in self.required else None
        if problem:
            return self.model_copy(update={"problem": f"That answer was not sent: {problem}."})
        if not rest:
            return types.ElicitResult(action="accept", content=content)
        return self.model_copy(update={"fields": rest, "content": content, "problem": None})


def _can_be_asked(schema: dict[str, Any]) -> bool:
    try:
        Schema(schema, "The field")
    except Invalid:
        return False
    if schema.get("type") == "array":
        options = _options(schema["items"]) if isinstance(schema.get("items"), dict) else {}
        return all(isinstance(value, str) and "," not in label for label, value in options.items()) and bool(options)
    has_options = not {"enum", "oneOf", "anyOf"}.isdisjoint(schema) or schema.get("type") == "boolean"
    return bool(_options(schema)) if has_options else schema.get("type") in tuple(_WANTED)


def _options(schema: dict[str, Any]) -> dict[str, Any]:
    """The values that a field may have, by their labels. Empty unless there are a few, which can be told apart."""
    if schema.get("type") == "boolean":
        return {"Yes": True, "No": False}
    if "enum" in schema:
        values, names = schema["enum"], schema.get("enumNames")
        labels = names if isinstance(names, list) and len(names) == len(values) else values
    else:
        titled = [each if isinstance(each, dict) else {} for each in schema.get("oneOf") or schema.get("anyOf") or ()]
        values, labels = (
            [each.get("const") for each in titled],
            [each.get("title") or each.get("const") for each in titled],
        )
    options = {str(label).strip()[:200]: value for label, value in zip(labels, values, strict=True)}
    plain = all(isinstance(value, str | int | float) for value in values) and options.keys().isdisjoint(
        ("", DECLINE, SKIP)
    )
    return options if plain and len(options) == len(values) <= MAX_CHOICES else {}


def _value(schema: dict[str, Any], answer: str) -> Any:
    """What cannot be read as the field's type stays text, for the schema to object to."""
    if options := _options(schema):
        return options.get(answer, answer)
    if schema["type"] == "array":
        named = {label.casefold(): value for label, value in _options(schema["items"]).items()}
        return [named.get(each.casefold(), each) for each in map(str.strip, answer.split(",")) if each]
    if schema["type"] != "string":
        with suppress(jsontext.BadJson):
            return jsontext.decode(answer)
    return answer

"""Turns whatever a tool returned into text and attachments. A call that returned has happened, whatever the form."""

import base64
import math
from collections.abc import AsyncIterator, Awaitable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from itertools import islice
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from counterfoil.kernel import jsontext
from counterfoil.kernel.attachments import MAX_BYTES, Attachment, Collected, media_type_of
from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.text import first_bytes
from counterfoil.models.attachments import MeasuredAttachment, measure
from counterfoil.tools.interface import OutcomeUnknown, WithAttachments
from counterfoil.tools.schemas import Schema
from counterfoil.tools.secret_masking import diagnostic_of, masked

MAX_RESULT_BYTES = 16 * 1024 * 1024
MAX_ATTACHED_BYTES = 2 * MAX_BYTES
MAX_ATTACHMENTS = 100
NOT_RECORDED = "The call took effect. Its result was not recorded."
_MOST_YIELDED = 1_000_000


class Unfinished(OutcomeUnknown):
    """The tool returned work that was still to be done, such as a generator, and that did not come to its end."""


@dataclass(frozen=True)
class ToolResult:
    text: str
    structured: bool = False
    """Whether the text is JSON."""
    attachments: tuple[Attachment, ...] = ()

    def measured(self) -> list[MeasuredAttachment]:
        """One that no model could read is still kept, for people."""
        return list(map(_measured, self.attachments))


def recorded(result: Any, schema: dict[str, Any] | None = None) -> ToolResult:
    """Raises `OutcomeUnknown` if the result is plain JSON that breaks `schema`, and whatever its own code raises."""
    found = Collected()
    if isinstance(result, WithAttachments):
        found.extend(result.attachments)
        result = result.value
    try:
        text = result if isinstance(result, str) else jsontext.encode(result).decode()
        value = jsontext.well_formed(text) if isinstance(result, str) else jsontext.decode(text)
        structured = not isinstance(result, str)
    except (TypeError, ValueError, RecursionError):
        value, schema = _Converter(found).convert(result), None  # A schema cannot say what became of a NaN or a file.
        structured = not isinstance(result, Attachment | bytes | bytearray | memoryview)
        text = jsontext.encode(value).decode() if structured else value
    if len(text) > MAX_RESULT_BYTES // 4 and (size := len(text.encode("utf-8", "replace"))) > MAX_RESULT_BYTES:
        cut = f"\n[Cut: the result had {size:,} bytes, and only its start was recorded.]"
        text, structured = first_bytes(jsontext.well_formed(text), MAX_RESULT_BYTES - len(cut)) + cut, False
    elif schema is not None and (problem := Schema(schema, "The output schema").problem(value)):
        raise OutcomeUnknown("Its result cannot be used: it breaks the tool's output schema.", problem)
    if len(kept := _within_limits(found)) < len(found):
        lost = f"\n[Attachments that were too large or too many to record: {len(found) - len(kept)}.]"
        text, structured = text + lost, False
    return ToolResult(text, structured, kept)


def of_effect(result: Any) -> ToolResult:
    """What is recorded of a call that has an effect. Raises `Unfinished`, and nothing else."""
    try:
        return recorded(result)
    except Unfinished:
        raise
    except Exception:
        return ToolResult(NOT_RECORDED)


def _within_limits(found: list[Attachment]) -> tuple[Attachment, ...]:
    kept, room = [], MAX_ATTACHED_BYTES
    for each in found[:MAX_ATTACHMENTS]:
        if len(each.data) <= min(room, MAX_BYTES):
            kept.append(each)
            room -= len(each.data)
    return tuple(kept)


def _measured(attachment: Attachment) -> MeasuredAttachment:
    actual = media_type_of(attachment.data) or attachment.media_type  # A tool's wrong label is no reason to lose it.
    try:
        return measure(attachment.model_copy(update={"media_type": actual}))
    except Invalid:
        return MeasuredAttachment(attachment)


def _yielded(iterator: Iterator[Any]) -> list[Any]:
    try:
        items = list(islice(iterator, _MOST_YIELDED + 1))
    except Exception as error:
        raise Unfinished(
            f"The iterator that it returned raised {type(error).__name__}.", diagnostic_of(error)
        ) from None
    if len(items) > _MOST_YIELDED:
        raise Unfinished(f"The iterator that it returned had not ended after {_MOST_YIELDED:,} items.")
    return items


class _Converter:
    """Makes a JSON value of any Python value, and collects the attachments in it."""

    def __init__(self, found: Collected) -> None:
        self._found = found
        self._inside: list[int] = []

    def convert(self, value: Any) -> Any:
        match value:
            case Enum():
                return self.convert(value.value)
            case None | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else str(float(value))
            case Attachment():
                return self._found.add(value)
            case bytes() | bytearray() | memoryview():
                return self._of_bytes(bytes(value))
        if id(value) in self._inside:
            return "[circular reference]"
        if len(self._inside) >= jsontext.MAX_DEPTH - 1:
            return "[nested too deeply]"
        self._inside.append(id(value))
        try:
            return self._of_object(value)
        finally:
            self._inside.pop()

    def _of_object(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._key(key): self.convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return list(map(self.convert, value))
        if isinstance(value, Iterator):
            return list(map(self.convert, _yielded(value)))
        if isinstance(value, Awaitable | AsyncIterator):
            raise Unfinished(f"It returned a {type(value).__name__}, whose work it had not waited for.")
        if isinstance(value, type):
            return value.__name__
        return self.convert(self._simpler(value))

    def _simpler(self, value: Any) -> Any:
        """One step nearer to JSON."""
        if hasattr(value, "__pydantic_serializer__"):
            with suppress(ValueError):  # It holds bytes that are not text, or a type that pydantic does not know.
                return to_jsonable_python(value, context=self._found)
            if isinstance(value, BaseModel):
                return value.model_dump(by_alias=True, context=self._found, warnings=False)
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        if isinstance(value, SimpleNamespace):
            return vars(value)
        kind = type(value)
        if hasattr(kind, "_asdict"):  # A database's row.
            return value._asdict()
        if hasattr(kind, "to_dict"):  # A table, or an SDK's object.
            return value.to_dict()
        if hasattr(kind, "tolist"):  # An array or one of its numbers. A fine date would come out as a bare integer.
            is_time = getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m")
            listed = (value.astype(str) if is_time else value).tolist()
            return str(listed) if type(listed) is kind else listed
        with suppress(PydanticSerializationError):
            return to_jsonable_python(value)
        if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):
            return dict(value)
        if isinstance(value, Collection):
            return list(value)
        # Its attributes are not read: they may be a client's credentials.
        says_nothing = str(value) == object.__repr__(value)
        return f"<{kind.__name__}>" if says_nothing else masked(str(value))

    def _key(self, key: object) -> str:
        plain = self.convert(key)
        return plain if isinstance(plain, str) else jsontext.encode(plain).decode()

    def _of_bytes(self, data: bytes) -> str:
        if media_type := media_type_of(data):
            return self._found.add(Attachment(data, media_type))
        with suppress(UnicodeDecodeError):
            return data.decode()
        return f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"

"""An image or a PDF that goes to a model, with a prompt or in a tool's result."""

import base64
import mimetypes
import re
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    SerializationInfo,
    WithJsonSchema,
    field_validator,
    model_serializer,
)

from counterfoil.kernel.contract import Contract
from counterfoil.kernel.errors import Invalid

PDF = "application/pdf"
BINARY = "application/octet-stream"
MAX_BYTES = 32 * 2**20
"""Of one attachment. No provider takes as much in a request."""

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    PDF: re.compile(rb"(\xef\xbb\xbf)?\s{0,1000}%PDF-"),
}
MEDIA_TYPES = tuple(_SIGNATURES)
_LONGEST_NAME = 255


def media_type_of(data: bytes) -> str | None:
    """Which of the types that models read these bytes begin like, if any."""
    return next((media_type for media_type, signature in _SIGNATURES.items() if signature.match(data)), None)


def _decoded(given: object) -> object:
    if not isinstance(given, str):
        return bytes(given) if isinstance(given, memoryview) else given
    try:
        return base64.b64decode("".join(given.split()), validate=True)
    except ValueError:
        raise ValueError("it must be the file's bytes, or those in base64, and not a path or a URL") from None


class Attachment(Contract):
    """An image or a PDF for a model to read. Give it with a prompt, or return it from a tool."""

    data: Annotated[bytes, BeforeValidator(_decoded), WithJsonSchema({"type": "string"}), Field(repr=False)]
    """The file's bytes. In JSON, they are in base64."""
    media_type: str
    """image/png, image/jpeg, image/gif, image/webp or application/pdf."""
    name: str | None = None
    """What the model and people are to call it."""

    def __init__(self, data: bytes | None = None, media_type: str | None = None, name: str | None = None, **more: Any):
        given = {"data": data, "media_type": media_type, "name": name}
        super().__init__(**{field: value for field, value in given.items() if value is not None}, **more)

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> Self:
        """Read a file, and tell its type from its bytes."""
        file = Path(path)
        try:
            with file.open("rb") as opened:
                data = opened.read(MAX_BYTES + 1)
        except OSError as error:
            raise Invalid("unreadable_file", f"{file} cannot be read: {error.strerror}.", "Check the path.") from None
        if len(data) > MAX_BYTES:
            raise Invalid("attachment_too_large", f"{file} has more than {MAX_BYTES:,} bytes.", "Make it smaller.")
        return cls(data, media_type_of(data) or mimetypes.guess_type(file.name)[0] or BINARY, file.name)

    @property
    def description(self) -> str:
        """What stands for it in the text of a tool's result."""
        return f"[attachment: {f'{self.name}, ' if self.name else ''}{len(self.data):,} bytes of {self.media_type}]"

    @field_validator("media_type")
    @classmethod
    def _without_parameters(cls, given: str) -> str:
        plain = given.partition(";")[0].strip().lower()[:_LONGEST_NAME]
        return "image/jpeg" if plain == "image/jpg" else plain

    @field_validator("name")
    @classmethod
    def _on_one_line(cls, given: str | None) -> str | None:
        """A name is mended, not refused: it comes from a stranger's disk, or from a tool that has already acted."""
        return "".join(filter(str.isprintable, (given or "")[:_LONGEST_NAME])).strip() or None

    @model_serializer
    def _serialized(self, info: SerializationInfo) -> Any:
        if isinstance(info.context, Collected):
            return info.context.add(self)
        return {"data": base64.b64encode(self.data).decode(), "media_type": self.media_type, "name": self.name}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """In a tool's output schema, it is its description."""
        return {"type": "string"} if handler.mode == "serialization" else handler(schema)


class Collected(list[Attachment]):
    """The attachments found in a value. As pydantic's serialisation context, it finds those inside a model."""

    def add(self, attachment: Attachment) -> str:
        """Keep it, and give the text that takes its place."""
        if attachment not in self:
            self.append(attachment)
        return attachment.description

"""Measures an image or a PDF, and says whether a model takes it."""

import io
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from counterfoil.kernel.attachments import BINARY, MAX_BYTES, MEDIA_TYPES, PDF, Attachment, media_type_of
from counterfoil.kernel.errors import Invalid

IMAGES = frozenset(MEDIA_TYPES) - {PDF}
TOKENS_PER_PAGE = 2_000
"""A provider reads a page's text and a picture of it."""
_PDFIUM = threading.Lock()  # It is not safe on two threads, even for different files.
_PATCH_PIXELS = 28
_LEAST_IMAGE_TOKENS, _MOST_IMAGE_TOKENS = 300, 4_800  # Providers scale a large image down.


class Measured(Protocol):
    @property
    def media_type(self) -> str: ...
    @property
    def size(self) -> int: ...
    @property
    def pages(self) -> int: ...
    @property
    def pixels(self) -> int: ...


class MeasuredAttachment(NamedTuple):
    attachment: Attachment
    media_type: str = BINARY
    """What it was found to be. No model is sent one that is left as `BINARY`."""
    tokens: int = 0
    """An estimate of what a model counts for it."""
    pages: int = 0
    pixels: int = 0
    """Along an image's longer side."""

    @property
    def size(self) -> int:
        return len(self.attachment.data)


def measure(attachment: Attachment, called: str = "The attachment") -> MeasuredAttachment:
    """Raises `Invalid` unless it is an image or a PDF, of the type that it claims, and can be opened."""
    data, claimed = attachment.data, attachment.media_type
    if claimed not in MEDIA_TYPES:
        hint = f"Attach one of {', '.join(MEDIA_TYPES)}. Put text in the prompt, or add the file to the knowledge."
        raise Invalid("attachment_not_supported", f"{called} is {claimed or 'untyped'}, which no model is sent.", hint)
    if len(data) > MAX_BYTES:
        raise Invalid("attachment_too_large", f"{called} has more than {MAX_BYTES:,} bytes.", "Make it smaller.")
    if (found := media_type_of(data)) != claimed:
        hint = f"Give its type as {found}." if found else "Check that these are the file's own bytes, and all of them."
        raise Invalid("invalid_attachment", f"{called} is said to be {claimed}, and is not.", hint)
    if claimed == PDF:
        pages = _pages(data, called)
        return MeasuredAttachment(attachment, claimed, pages * TOKENS_PER_PAGE, pages=pages)
    width, height = _dimensions(data, claimed, called)
    tokens = min(max(width * height // _PATCH_PIXELS**2, _LEAST_IMAGE_TOKENS), _MOST_IMAGE_TOKENS)
    return MeasuredAttachment(attachment, claimed, tokens, pixels=max(width, height))


def _pages(data: bytes, called: str) -> int:
    import pypdfium2

    try:
        with _PDFIUM, closing(pypdfium2.PdfDocument(data)) as document:
            return len(document)
    except pypdfium2.PdfiumError:
        message = f"{called} is a PDF that is damaged, empty or password-protected."
        raise Invalid("invalid_attachment", message, "Save it again, with no password.") from None


def _dimensions(data: bytes, media_type: str, called: str) -> tuple[int, int]:
    """No pixel is decoded."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=[media_type.removeprefix("image/")]) as image:
            image.verify()
            return image.size
    except Image.DecompressionBombError:
        raise Invalid("attachment_too_large", f"{called} has too many pixels.", "Scale it down.") from None
    except Exception:  # Each of Pillow's readers has errors of its own.
        raise Invalid("invalid_attachment", f"{called} is an image that is damaged.", "Save it again.") from None


@dataclass(frozen=True, kw_only=True)
class AttachmentLimits:
    """What one request may carry. Sizes are of the files, which base64 makes a third larger. These are OpenAI's."""

    media_types: frozenset[str] = frozenset(MEDIA_TYPES)
    image_bytes: int = 20_000_000
    pixels: int = 65_535
    count: int = 100
    pages: int = 1_000
    total_bytes: int = MAX_BYTES

    def problem(self, each: Measured) -> str | None:
        """Why the model does not take this attachment even alone, to follow "it"."""
        if each.media_type == BINARY:
            return "is not an image or a PDF that can be opened"
        if each.media_type not in self.media_types:
            return f"is {each.media_type}, which the model does not take"
        if each.size > (most := self.total_bytes if each.pages else min(self.image_bytes, self.total_bytes)):
            return f"has {each.size:,} bytes, and the model takes {most:,}"
        if each.pixels > self.pixels:
            return f"has a side of {each.pixels:,} pixels, and the model takes {self.pixels:,}"
        if each.pages > self.pages:
            return f"has {each.pages:,} pages, and the model takes {self.pages:,}"
        return None

    def excess(self, together: Sequence[Measured], share: float = 1) -> str | None:
        """What these have too much of, for that share of one request."""
        amounts = {
            "attachments": (len(together), self.count),
            "pages": (sum(each.pages for each in together), self.pages),
            "bytes": (sum(each.size for each in together), self.total_bytes),
        }
        over = ((what, amount, most) for what, (amount, most) in amounts.items() if amount > most * share)
        return next((f"{amount:,} {what}, and the model takes {most:,}" for what, amount, most in over), None)


# Its limits are 5 MiB for an image and 32 MB for a request, both in base64. Past 20 images, each must be smaller.
ANTHROPIC_LIMITS = AttachmentLimits(
    image_bytes=5 * 2**20 * 3 // 4, pixels=8_000, count=20, pages=100, total_bytes=21_000_000
)

"""The glue of messages that carry attachments. A format writes them with slots, and they are cut at each slot."""

import re
from collections.abc import Callable, Sequence

from counterfoil.models.contract import Layout, Slot
from counterfoil.models.formats.base import Json, dump

PDF_NAME = "attachment.pdf"
"""OpenAI requires one. The real name is somebody's text, so it is a part, and comes just before."""

# A text's part is a JSON string, quotes and all. An attachment's is base64, which goes inside one.
_MARK = re.compile(r'"\\u0000(\d+)"|\\u0001(\d+)')


def text_in(slot: Slot) -> str:
    return f"\0{slot.number}"


def base64_in(slot: Slot) -> str:
    return f"\1{slot.number}"


def data_url_in(slot: Slot) -> str:
    return f"data:{slot.media_type};base64,{base64_in(slot)}"


def content_of(slots: Sequence[Slot], block: Callable[[Slot], Json]) -> str | list[Json]:
    """Text that is alone stays a bare string, which every server takes."""
    return text_in(slots[0]) if len(slots) == 1 else list(map(block, slots))


def layout_of(messages: list[Json]) -> Layout:
    pieces = _MARK.split(dump(messages)[1:-1].decode())
    order = (int(text or data) for text, data in zip(pieces[1::3], pieces[2::3], strict=True))
    return Layout(tuple(pieces[::3]), tuple(order))

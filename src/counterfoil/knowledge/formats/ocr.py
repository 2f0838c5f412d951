"""Reads the text in a scan or a picture, with the `ocr` extra. Its models come with the package."""

import io
from functools import cache
from typing import TYPE_CHECKING, Any

from counterfoil.kernel.errors import missing_extra
from counterfoil.knowledge.formats import registry
from counterfoil.knowledge.formats.limits import allow_ocr_page
from counterfoil.knowledge.formats.omissions import Omissions
from counterfoil.knowledge.formats.outline import Parsed
from counterfoil.knowledge.formats.page_layout import Box, page_text
from counterfoil.knowledge.passages import Section

if TYPE_CHECKING:
    from PIL.Image import Image

LONGEST_SIDE = 2000
_SMALLEST_SIDE = 16
_DOUBTFUL = 0.8


def image(name: str, data: bytes, omissions: Omissions) -> Parsed:
    if not registry.has_ocr():
        raise missing_extra("ocr", f"Reading {name}")
    from PIL import Image, ImageSequence

    opened = Image.open(io.BytesIO(data))
    pages = ImageSequence.Iterator(opened) if opened.format == "TIFF" else [opened]
    return "", [
        Section(text_of(page, f"page {number}", omissions), place=f"page {number}", page=number)
        for number, page in enumerate(pages, 1)
    ]


def is_available(place: str, omissions: Omissions) -> bool:
    """If it is not, `place` is named as unread."""
    if not registry.has_ocr():
        omissions.unread(place)
        omissions.wants_ocr = True
    return registry.has_ocr()


def text_of_picture(data: bytes, place: str, omissions: Omissions) -> str:
    if not is_available(place, omissions):
        return ""
    from PIL import Image

    try:
        return text_of(Image.open(io.BytesIO(data)), place, omissions)
    except OSError:  # Such as a vector drawing.
        omissions.unread(place)
        return ""


def text_of(picture: "Image", place: str, omissions: Omissions) -> str:
    from PIL import Image, ImageOps

    if min(picture.size) < _SMALLEST_SIDE or not allow_ocr_page():
        omissions.unread(place)
        return ""
    upright = ImageOps.exif_transpose(picture).convert("RGBA")
    upright.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    paper = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    darkest, lightest = paper.convert("L").getextrema()
    found = _engine()(paper) if darkest != lightest else None
    if not getattr(found, "txts", None):
        omissions.unread(place)
        return ""
    assert found
    if sum(found.scores) / len(found.scores) < _DOUBTFUL:  # Such as handwriting, or a script that the model lacks.
        omissions.unread(f"parts of {place}")
    boxes = [
        Box(text, min(x for x, _ in at), -max(y for _, y in at), max(x for x, _ in at), -min(y for _, y in at))
        for text, at in zip(found.txts, found.boxes.tolist(), strict=True)
    ]
    return page_text(_in_lines(boxes))


def _in_lines(boxes: list[Box]) -> list[Box]:
    lines: list[list[Box]] = []
    for box in sorted(boxes, key=lambda box: -box.top - box.bottom):
        if lines and box.is_level_with(lines[-1][0]):
            lines[-1].append(box)
        else:
            lines.append([box])
    for line in lines:
        line.sort(key=lambda box: box.left)
        line[0].before = "\n"
    return [box for line in lines for box in line]


@cache
def _engine() -> Any:
    from rapidocr import RapidOCR

    threads = {f"EngineConfig.onnxruntime.{kind}_op_num_threads": 1 for kind in ("intra", "inter")}
    # The classifier of angles turns upright lines over.
    return RapidOCR(params={"Global.use_cls": False, "Global.log_level": "critical", **threads})

"""Reads a PDF a page at a time, in the order that the file draws its text."""

import re
import threading
from contextlib import closing

import pypdfium2 as pdfium
from pypdfium2 import raw

from counterfoil.kernel.errors import Invalid
from counterfoil.knowledge.formats.outline import Parsed
from counterfoil.knowledge.passages import Section, check_size

_PDFIUM = threading.Lock()  # It is not safe on two threads, even for different files.
_ALEF_LAM = re.compile("[\u0622\u0623\u0625\u0627]\u0644")
_HYPHEN_AT_LINE_END = "\ufffe"
_NOT_A_TITLE = re.compile(r"untitled|microsoft \w+ - .*|powerpoint presentation|.*\.\w{3,4}", re.IGNORECASE)


def pdf(name: str, data: bytes, warnings: list[str]) -> Parsed:
    sections, scanned, size = [], [], 0
    with _PDFIUM, closing(_opened(name, data)) as document:
        title = document.get_metadata_value("Title").strip()
        for number in range(1, len(document) + 1):
            with closing(document[number - 1]) as page, closing(page.get_textpage()) as characters:
                if (text := _text(characters)).strip():
                    sections.append(Section(text, place=f"page {number}", page=number))
                elif any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])):
                    scanned.append(number)
            check_size(name, size := size + len(text))
    if not sections:
        hint = "Run it through OCR first, such as with ocrmypdf."
        raise Invalid("no_text", f"{name} has no text: it is scanned, or its pages are only images.", hint)
    if scanned:
        warnings.append(f"{name} has pages that are only images, which were not read: {', '.join(map(str, scanned))}.")
    return "" if _NOT_A_TITLE.fullmatch(title) else title, sections


def _opened(name: str, data: bytes) -> pdfium.PdfDocument:
    try:
        return pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Invalid("password_protected", f"{name} is password-protected.", "Save a copy without one.") from None
        raise


def _text(characters: pdfium.PdfTextPage) -> str:
    def mended(pair: re.Match[str]) -> str:
        # PDFium reverses right-to-left text letter by letter, and so also the two letters of one lam-alef glyph.
        first, second = (raw.FPDFText_GetCharIndexFromTextIndex(characters, pair.start() + at) for at in (0, 1))
        one_glyph = min(first, second) >= 0 and characters.get_charbox(first) == characters.get_charbox(second)
        return pair[0][::-1] if one_glyph else pair[0]

    return _ALEF_LAM.sub(mended, characters.get_text_range()).replace(_HYPHEN_AT_LINE_END, "").replace("\r\n", "\n")

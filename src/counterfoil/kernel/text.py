"""Decodes a file's bytes to text, and escapes text so that it is safe to display."""

import re
import unicodedata
from contextlib import suppress

from counterfoil.kernel.errors import Invalid

_BRIEF = 200
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_INVISIBLE_CATEGORIES = {"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp"}
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0d\uffa0\U000e0100-\U000e01ef]")


def decode_text(data: bytes, name: str) -> str:
    """A file's text with `\\n` line ends and no byte-order mark, whatever it was saved as.

    Raises `Invalid`, naming the file, when it is not text.
    """
    text = _decode(data)
    if text is None or "\0" in text:
        raise Invalid("unreadable_text", f"{name} is not a text file.", "Save it as plain UTF-8 text.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str | None:
    # UTF-8 is not left to chardet, which takes a table that begins "BMI" for a bitmap, and "+AGEAYgBj-" for UTF-7.
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode()
    import chardet

    era = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
    # Its "supersets" include Windows-1251 for ISO 8859-5, which has the letters in other places.
    encoding = chardet.detect(data, encoding_era=era, max_bytes=len(data), prefer_superset=False)["encoding"]
    try:
        return data.decode(encoding) if encoding else None
    except UnicodeDecodeError:
        return None


def visible(text: str, *, keep: str = "\n\t") -> str:
    """`text` with control, invisible and direction-changing characters spelled out as `\\u202e`.

    What a person reads is then what is there, and no text can drive their terminal.
    """

    def spell(character: str) -> str:
        if character in keep or not (
            unicodedata.category(character) in _INVISIBLE_CATEGORIES or _BLANK.match(character)
        ):
            return character
        return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"

    return text if text.isascii() and text.isprintable() else "".join(map(spell, text))


def prose(text: str) -> str:
    """`text` with only its control characters spelled out. Emoji and right-to-left writing are left whole."""
    return _CONTROL.sub(lambda found: visible(found[0]), text.replace("\r\n", "\n"))


def first_bytes(text: str, most: int) -> str:
    """As much of the start of `text` as fits in `most` bytes of UTF-8."""
    return text.encode(errors="replace")[:most].decode(errors="ignore")


def one_line(text: str) -> str:
    line = " ".join(text[: 2 * _BRIEF].split())
    return line if len(text) <= _BRIEF else line[:_BRIEF] + "…"

"""Text as people save it, and text as it is safe to show."""

import codecs
import re
import unicodedata

from counterfoil.kernel.encodings import unmarked_encoding
from counterfoil.kernel.errors import Invalid

# UTF-32 comes first, since its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_UNSEEN = {"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp"}
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0d\uffa0\U000e0100-\U000e01ef]")


def decode_text(data: bytes, name: str) -> str:
    """A file's text with `\\n` line ends and no byte-order mark, whatever it was saved as.

    Raises `Invalid`, naming the file, when it is not text or its encoding cannot be told.
    """
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None) or _unmarked(data, name)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        message = f"{name} is marked as {error.encoding}, but byte {error.start} is not valid in that encoding."
        raise Invalid("unreadable_text", message, "Save it again as UTF-8.") from None
    if "\0" in text:
        raise _not_text(name)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _unmarked(data: bytes, name: str) -> str:
    if encoding := unmarked_encoding(data):
        return encoding
    if b"\0" in data:
        raise _not_text(name)
    raise Invalid("ambiguous_encoding", f"{name} is not UTF-8, and its encoding is ambiguous.", "Save it as UTF-8.")


def _not_text(name: str) -> Invalid:
    return Invalid("unreadable_text", f"{name} is not a text file.", "Save it as plain UTF-8 text.")


def visible(text: str, *, keep: str = "\n\t") -> str:
    """`text` with control, invisible and direction-changing characters spelled out as `\\u202e`.

    What a person reads is then what is there, and no text can drive their terminal.
    """

    def spell(character: str) -> str:
        if character in keep or not (unicodedata.category(character) in _UNSEEN or _BLANK.match(character)):
            return character
        return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"

    return text if text.isascii() and text.isprintable() else "".join(map(spell, text))


def prose(text: str) -> str:
    """`text` with only its control characters spelled out. Emoji and right-to-left writing are left whole."""
    return _CONTROL.sub(lambda found: visible(found[0]), text.replace("\r\n", "\n"))


def first_bytes(text: str, most: int) -> str:
    """As much of the start of `text` as fits in `most` bytes of UTF-8."""
    return text.encode(errors="replace")[:most].decode(errors="ignore")

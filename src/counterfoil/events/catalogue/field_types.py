"""The kinds of value that snapshots hold. Whatever passes these is safe to put in any page or feed, once escaped."""

import re
import unicodedata
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, ConfigDict, Field

from counterfoil.kernel.contract import Record

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_LINE_END = re.compile(r"\r\n|[\r\x0b\x0c\x85\u2028\u2029]")
_LINK = re.compile(r"https?://[^\s/?#@\\<>\"]+([/?#][^\s<>\"]*)?", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#]|^[-+=]", re.MULTILINE)
_WORD = re.compile(r"\w+")


def as_line(text: str) -> str:
    return unicodedata.normalize("NFC", _CONTROL.sub("", " ".join(text.split())).strip())


def as_prose(text: str) -> str:
    return unicodedata.normalize("NFC", _CONTROL.sub("", _LINE_END.sub("\n", text)).strip())


def as_markdown(text: str) -> str:
    """Markdown that renders as `text`, and never as a link, a heading or HTML."""
    escaped = _MARKUP.sub(r"\\\g<0>", re.sub(r"(?m)^[ \t]+", "", text))
    return re.sub(r"(?m)^(\d+)([.)])", r"\1\\\2", escaped)


def is_link(text: str) -> bool:
    return len(text) <= 2000 and text.isprintable() and _LINK.fullmatch(text) is not None


def folded(name: str) -> str:
    """A name without its case, accents or punctuation: the form in which names are compared."""
    if not name.isascii():
        name = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return " ".join(_WORD.findall(name.casefold())) or name


def slug(name: str, otherwise: str) -> str:
    """An id made from a name, fit for an address."""
    return "-".join(re.findall(r"[a-z0-9]+", folded(name)))[:80].strip("-") or otherwise


def _title(text: str) -> str:
    if not (line := as_line(text)):
        raise ValueError("it must not be blank")
    return line


def _link(text: str) -> str:
    if not is_link(text := text.strip()):
        raise ValueError("it must be an http:// or https:// address, with no spaces, user name or password")
    return text


Line: TypeAlias = Annotated[str, Field(max_length=2000), AfterValidator(as_line)]
Title: TypeAlias = Annotated[str, Field(max_length=2000), AfterValidator(_title)]
Prose: TypeAlias = Annotated[str, Field(max_length=100_000), AfterValidator(as_prose)]
Link: TypeAlias = Annotated[str, AfterValidator(_link)]
Slug: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]


class Written(Record):
    """A record that a person may have typed, who would not think to put the id 17 in quotes."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

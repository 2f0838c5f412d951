"""The XML parts of an Office or OpenDocument file, which can be edited and saved for another parser."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

from lxml import etree

from counterfoil.knowledge.formats.archive import members_of

Element: TypeAlias = Any

_STRICT = re.compile(rb"(?<=[\"'])http://purl\.oclc\.org/ooxml/(\w+)/")
_PARSER = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
RELATIONSHIP = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"


class Link(NamedTuple):
    kind: str
    """The last word of its type, such as `header` or `chart`."""
    part: str


class Package:
    def __init__(self, name: str, data: bytes) -> None:
        self.members = members_of(name, data)
        if any(b"purl.oclc.org/ooxml" in content for part, content in self.members.items() if part == "_rels/.rels"):
            for part, content in self.members.items():  # The strict form differs in little but its namespaces.
                if part.endswith((".xml", ".rels")):
                    self.members[part] = _STRICT.sub(rb"http://schemas.openxmlformats.org/\1/2006/", content)
        self._trees: dict[str, Element] = {}
        self._by_lower_case = {part.lower(): part for part in self.members}

    def xml(self, part: str) -> Element:
        """Changes to it are saved."""
        if part not in self._trees:
            self._trees[part] = etree.fromstring(self.members[part], _PARSER)
        return self._trees[part]

    def links(self, part: str) -> dict[str, Link]:
        """The parts that `part` refers to, by their ids."""
        folder, file = posixpath.split(part)
        if (rels := posixpath.join(folder, "_rels", f"{file}.rels")) not in self.members:
            return {}
        found = {}
        for each in self.xml(rels):
            target = posixpath.normpath(posixpath.join("/", folder, unquote(each.get("Target", "")))).lstrip("/")
            if each.get("TargetMode") != "External" and target.lower() in self._by_lower_case:
                found[each.get("Id")] = Link(each.get("Type").rpartition("/")[2], self._by_lower_case[target.lower()])
        return found

    def linked(self, part: str, *kinds: str) -> list[str]:
        return [link.part for link in self.links(part).values() if link.kind in kinds]

    def main(self) -> str:
        return self.linked("", "officeDocument")[0]

    def stream(self, part: str, *tags: str) -> Iterator[Element]:
        """For a part that is too large to hold. Each element is emptied once it has been given."""
        for _, element in etree.iterparse(io.BytesIO(self.members[part]), tag=tags, resolve_entities=False):
            yield element
            element.clear()

    def saved(self) -> bytes:
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for part, content in self.members.items():
                tree = self._trees.pop(part, None)
                archive.writestr(part, content if tree is None else etree.tostring(tree, encoding="UTF-8"))
        return file.getvalue()


def child(parent: Element, tag: str, text: str | None = None) -> Element:
    element = etree.SubElement(parent, tag)
    element.text = text
    return element


def replace(element: Element, text: str = "") -> None:
    """Take `element` out of its tree and leave `text`. lxml alone would take the text that follows it too."""
    parent, before = element.getparent(), element.getprevious()
    if parent is None:
        return
    if text := text + (element.tail or ""):
        if before is None:
            parent.text = (parent.text or "") + text
        else:
            before.tail = (before.tail or "") + text
    parent.remove(element)

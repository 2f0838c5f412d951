"""Reads an EPUB book: its pages of HTML, in their reading order."""

import posixpath
from urllib.parse import unquote
from xml.etree import ElementTree

from counterfoil.kernel.text import decode_text
from counterfoil.knowledge.formats.archive import locked, members_of
from counterfoil.knowledge.formats.html import add_page
from counterfoil.knowledge.formats.omissions import Omissions
from counterfoil.knowledge.formats.outline import Outline, Parsed


def read(name: str, data: bytes, omissions: Omissions) -> Parsed:
    members, outline = members_of(name, data), Outline()
    path = ElementTree.fromstring(members["META-INF/container.xml"]).findall(".//{*}rootfile")[0].attrib["full-path"]
    book = ElementTree.fromstring(members[path])
    files = {
        item.get("id"): posixpath.normpath(posixpath.join(posixpath.dirname(path), unquote(item.get("href", ""))))
        for item in book.iterfind(".//{*}item")
    }
    pages = [files[each.get("idref")] for each in book.iterfind(".//{*}itemref") if each.get("idref") in files]
    encryption = ElementTree.fromstring(members.get("META-INF/encryption.xml", b"<none/>"))
    if any(unquote(each.get("URI", "")) in pages for each in encryption.iterfind(".//{*}CipherReference")):
        raise locked(name)
    sheets = {posixpath.basename(file): text for file, text in members.items() if file.endswith(".css")}
    for page in pages:
        if page not in members:
            omissions.unread(f"the missing page {page}")
            continue
        markup = decode_text(members[page], name)
        linked = b"".join(text for file, text in sheets.items() if file in markup[:5000])
        add_page(markup, outline, omissions, linked.decode(errors="replace"))
    return book.findtext(".//{http://purl.org/dc/elements/1.1/}title") or "", outline.sections()

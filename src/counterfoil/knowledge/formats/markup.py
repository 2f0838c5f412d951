"""Reads plain text, Markdown and HTML into sections."""

import re
from typing import TYPE_CHECKING

from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.text import decode_text
from counterfoil.knowledge.formats.outline import Heading, Parsed, check_tags, outlined, tags_in, title_in
from counterfoil.knowledge.passages import check_size, plain

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser, LexborNode

MAX_MARKDOWN_LINES = 1_000_000
MAX_HTML_TAGS = 2_000_000

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(?=[\w#])(.{0,16384}?\n)(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_TITLE = re.compile(r"^title:[ \t]*(\S.*)", re.MULTILINE)
_DECLARED = re.compile(rb"<meta[^>]{0,200}charset\s*=\s*[\"']?(?!utf)\w", re.IGNORECASE)

_UNREAD = "script, style, template, svg, nav, iframe, select, button, [hidden]"
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_BLOCK_TAGS = """address article aside blockquote caption dd details div dl dt fieldset figcaption figure footer form
    header hr li main ol p section summary table tr ul"""
_BLOCKS = frozenset(_BLOCK_TAGS.split())


def text(name: str, data: bytes, warnings: list[str]) -> Parsed:
    return "", [plain(decode_text(data, name))]


def markdown(name: str, data: bytes, warnings: list[str]) -> Parsed:
    from markdown_it import MarkdownIt

    source = body = decode_text(data, name)
    check_size(name, len(source))
    if source.count("\n") > MAX_MARKDOWN_LINES:
        message = f"{name} has more than {MAX_MARKDOWN_LINES:,} lines."
        raise Invalid("file_too_large", message, "Split it, or name it .txt to have it read as plain text.")
    title = ""
    if front := _FRONT_MATTER.match(source):  # Its closing line would make a heading of the line above.
        body = "\n" * front[0].count("\n") + source[front.end() :]
        title = named[1].strip("\"' ") if (named := _TITLE.search(front[1])) else ""
    tokens = MarkdownIt("commonmark").disable("inline").parse(body)
    headings = {
        token.map[0]: Heading(int(token.tag[1]), tokens[at + 1].content)
        for at, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    }
    return title or title_in(headings), outlined(source.split("\n"), headings, "line")


def html(name: str, data: bytes, warnings: list[str]) -> Parsed:
    check_tags(name, tags_in(data), MAX_HTML_TAGS)
    page = _parsed(name, data)
    title = page.css_first("head > title")
    unread = {node.mem_id for node in page.css(_UNREAD)}
    blocks: list[str] = []
    headings: dict[int, Heading] = {}
    words: list[str] = []

    def end_block(block: str = "") -> None:
        blocks.extend(filter(None, (_collapsed("".join(words)).strip("| "), block)))
        words.clear()

    # Not recursive, since a page may be nested to any depth. `None` marks the end of a block.
    ahead: list[LexborNode | None] = [None, page.body]
    while ahead:
        if (node := ahead.pop()) is None:
            end_block()
        elif node.is_text_node:
            words.append((node.text_content or "").replace("\n", " "))
        elif node.mem_id in unread:
            continue
        elif node.tag == "pre":
            end_block(node.text().strip("\n"))
        elif node.tag in _HEADINGS and (heading := " ".join(node.text().strip("\u200b¶# \n").split())):
            end_block(heading)
            headings[len(blocks) - 1] = Heading(_HEADINGS[node.tag], heading)
        elif node.is_element_node:
            if node.tag in _BLOCKS:
                end_block()
                ahead.append(None)
            words.append({"br": "\n", "td": " | ", "th": " | "}.get(node.tag or "", ""))
            ahead += reversed(list(node.iter(include_text=True)))
    return title.text() if title else title_in(headings), outlined(blocks, headings, "paragraph")


def _parsed(name: str, data: bytes) -> "LexborHTMLParser":
    from selectolax.lexbor import LexborHTMLParser

    try:
        data.decode()
    except UnicodeDecodeError:  # Only then is a declared encoding believed: editors convert a page and leave it.
        if _DECLARED.search(data, 0, 1024):
            return LexborHTMLParser(data, encoding=True)
    return LexborHTMLParser(decode_text(data, name))


def _collapsed(text: str) -> str:
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))

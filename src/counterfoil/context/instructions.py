"""Loads AGENTS.md and CLAUDE.md, and the files that they import with `@path`."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from counterfoil.context.file_reader import FileReader, is_file
from counterfoil.context.sources import Instructions
from counterfoil.kernel.errors import Invalid

MAX_IMPORT_DEPTH = 10

_MENTION = re.compile(r"(?<!\S)@((?:\\ |\S)+)")
_PUNCTUATION = ".,;:!?)]}\"'*_"
# Neither a decorator (pytest.fixture) nor a package (types/node) looks like this.
_PATH_LIKE = re.compile(r"^(\.\.?|~)/|/[^/]*\.[a-z]+$|\.(md|mdx|markdown|txt|rst|json|ya?ml|toml)$", re.IGNORECASE)


def find_instructions(reading: FileReader, working: Path, names: Sequence[str]) -> tuple[Instructions, ...]:
    """From the root down to `working`. Each file is followed by those that it is the first to import."""
    below = Path() if working == reading.root else working.resolve().relative_to(reading.root)
    seen: set[Path] = set()
    return tuple(
        instructions
        for step in (*reversed(below.parents), below)
        for name in names
        for path in reading.files_called(name, reading.root / step)
        for instructions in _with_imports(reading, path, seen, depth=0)
    )


def _with_imports(reading: FileReader, path: Path, seen: set[Path], depth: int) -> Iterator[Instructions]:
    if path in seen:
        return
    seen.add(path)
    name = reading.name(path)
    if depth > MAX_IMPORT_DEPTH:
        message = f"{name} is reached through more than {MAX_IMPORT_DEPTH} imports in a row."
        raise Invalid("imports_too_deep", message, "Import it from a file nearer the start of the chain.")
    text = reading.text(path)
    imports = {written: _target(reading, path, written) for written in dict.fromkeys(_mentions(text))}
    if _MENTION.sub(lambda found: "" if imports.get(found[1]) else found[0], text).strip():
        yield Instructions(path=name, text=text)
    for target in filter(None, imports.values()):
        yield from _with_imports(reading, target, seen, depth + 1)


def _mentions(text: str) -> Iterator[str]:
    """Each word that follows an @, outside code and HTML comments."""
    if not _MENTION.search(text):
        return
    from markdown_it import MarkdownIt

    # Emphasis and escapes stay off: they would alter a path such as docs/__init__.md.
    rules = ["backticks", "blockquote", "code", "fence", "heading", "html_block", "html_inline", "list"]
    markdown = MarkdownIt("zero", {"html": True}).enable(rules)
    for block in markdown.parse(text):
        for inline in markdown.parseInline(block.content) if block.type == "html_block" else [block]:
            prose = "".join(piece.content if piece.type == "text" else " " for piece in inline.children or ())
            yield from _MENTION.findall(prose)


def _target(reading: FileReader, importer: Path, written: str) -> Path | None:
    whole = written.replace("\\ ", " ")
    bare = whole.partition("#")[0].rstrip(_PUNCTUATION)
    # An editor and a file system may spell the same accent differently.
    for spelling in (whole, bare, unicodedata.normalize("NFC", bare), unicodedata.normalize("NFD", bare)):
        path = importer.parent / (os.path.expanduser(spelling) if spelling.startswith("~/") else spelling)  # noqa: PTH111
        if is_file(path):
            return reading.admit(path, f"{reading.name(importer)} imports @{spelling}, which")
    if _PATH_LIKE.search(bare):
        reading.warnings.append(f"{reading.name(importer)} imports @{bare}, but there is no such file.")
    return None

"""Finds the elements that a page's styles hide, strike out, raise or lower. Linked style sheets are not fetched."""

import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from counterfoil.knowledge.formats.inline import LOWERED, RAISED, STRUCK, Mark

_DECLARATION = re.compile(
    r"(?<![\w-])(display|visibility|text-decoration|vertical-align)(?:-line)?\s*:\s*([^;}]*)", re.IGNORECASE
)
_NAMES = re.compile(r"[.#]([\w-]+)")
_HIDES = {("display", "none"), ("visibility", "hidden"), ("visibility", "collapse")}
_MARKS = {"line-through": STRUCK, "super": RAISED, "sub": LOWERED}


class Styles:
    """Both are by `mem_id`."""

    def __init__(self, page: LexborHTMLParser, sheets: str = "") -> None:
        styles: dict[int, dict[str, str]] = {node.mem_id: {"display": "none"} for node in page.css("[hidden]")}
        for nodes, declared in _applied(page, sheets):
            for node in nodes:
                styles.setdefault(node.mem_id, {}).update(declared)
        self.hidden = {id for id, style in styles.items() if not _HIDES.isdisjoint(style.items())}
        self.marks: dict[int, Mark] = {
            id: _MARKS[word]
            for id, style in styles.items()
            for word in " ".join(style.values()).split()
            if word in _MARKS
        }
        if self.hidden:  # A script shows the page itself, and a click shows a tab or the answer to a question.
            opened = {
                id for node in page.css("[aria-controls]") for id in (node.attrs.get("aria-controls") or "").split()
            }
            shown = page.css("body, [role=tabpanel], [hidden=until-found], .collapse, .tab-pane")
            shown += [node for node in page.css("[id]") if node.id in opened] if opened else []
            self.hidden -= {node.mem_id for node in shown}


def _applied(page: LexborHTMLParser, sheets: str) -> Iterator[tuple[list[LexborNode], dict[str, str]]]:
    """In order of precedence, the lowest first."""
    sheets += "".join(node.text() for node in page.css("style:not([media=print], noscript style)"))
    rules = [
        (each, declared) for selectors, body in _rules(sheets) if (declared := _declared(body)) for each in selectors
    ]
    if rules:
        present = {
            name for node in page.css("[class], [id]") for name in f"{node.id} {node.attrs.get('class')}".split()
        }
        for selector, declared in sorted(rules, key=lambda rule: (rule[0].count("#"), rule[0].count("."))):
            names = _NAMES.findall(selector)
            # A rule for every div is a reset of the browser's defaults, and not meant to show what is hidden.
            if (
                "::" not in selector
                and present.issuperset(names)
                and (names or declared.get("display", "none") == "none")
            ):
                try:
                    yield page.css(selector), declared
                except SelectolaxError:
                    continue
    for node in page.css("[style]"):
        yield [node], _declared(node.attrs.get("style") or "")


def _rules(sheet: str) -> Iterator[tuple[list[str], str]]:
    """Those that hold on a wide screen."""
    conditions: list[str] = []
    for before, brace in re.findall(r"([^{}]*)([{}]|$)", re.sub(r"/\*.*?(\*/|$)|<!--|-->", "", sheet, flags=re.DOTALL)):
        if brace == "{":
            conditions.append(before.rpartition(";")[2].strip())
        elif brace and conditions:
            selectors = conditions.pop()
            if all(re.fullmatch(r"@layer.*|@media(?!.*(print|max-|not|prefers)).*", each) for each in conditions):
                yield [each.strip() for each in selectors.split(",") if each.strip()], before


def _declared(body: str) -> dict[str, str]:
    return {name.lower(): value.lower().partition("!")[0].strip() for name, value in _DECLARATION.findall(body)}

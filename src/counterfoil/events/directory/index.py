"""One directory, arranged for lookups."""

from __future__ import annotations

from bisect import bisect_left
from functools import cached_property
from typing import TYPE_CHECKING

from counterfoil.events.catalogue.field_types import folded
from counterfoil.events.directory.records import Directory, Discipline, Tool
from counterfoil.kernel.errors import Invalid, NotFound, suggest

if TYPE_CHECKING:
    from counterfoil.events.catalogue.keyword_search import KeywordIndex


class DirectoryIndex:
    def __init__(self, snapshot: Directory) -> None:
        self.snapshot = snapshot
        self.sources = snapshot.sources_by_id()
        self.disciplines = sorted(snapshot.disciplines, key=lambda each: folded(each.title))
        self.tools = sorted(snapshot.tools, key=lambda tool: (folded(tool.name), tool.id))
        self.in_discipline: dict[str, list[Tool]] = {each.id: [] for each in self.disciplines}
        self.derived: dict[str | None, list[str]] = {}
        self._named: dict[str, list[Tool]] = {}
        self._ids = sorted(tool.id for tool in self.tools)
        for tool in self.tools:
            self.derived.setdefault(tool.derived_from, []).append(tool.id)
            self._named.setdefault(folded(tool.name), []).append(tool)
            for id in set(tool.disciplines):
                self.in_discipline[id].append(tool)

    def discipline(self, name: str) -> Discipline:
        for each in self.disciplines:
            if name == each.id or folded(name) == folded(each.title):
                return each
        message = f"The directory has no discipline {name!r}."
        raise NotFound("discipline_not_found", message, suggest(name, self.in_discipline))

    def tool(self, name: str) -> Tool:
        """By any of its ids, else its name, else the start of its id. An original comes before what derives from it."""
        by_id = self.snapshot.by_any_id
        if name in by_id:
            return by_id[name]
        at = bisect_left(self._ids, name)
        found = self._named.get(folded(name)) or [by_id[id] for id in self._ids[at : at + 10] if id.startswith(name)]
        ids = {tool.id for tool in found}
        found = [tool for tool in found if tool.derived_from not in ids]
        if len(found) > 1:
            hint = f"Give its id: {', '.join(tool.id for tool in found[:10])}."
            raise Invalid("ambiguous_tool", f"More than one tool goes by {name!r}.", hint)
        if not found:
            hint = "Look for it: counterfoil directory tools --query WORDS"
            raise NotFound("tool_not_found", f"The directory has no tool {name!r}.", hint)
        return found[0]

    @cached_property
    def finder(self) -> KeywordIndex:
        """Its rows are those of `tools`."""
        from counterfoil.events.catalogue.keyword_search import KeywordIndex

        return KeywordIndex(
            [[tool.name] for tool in self.tools],
            ("\n".join([tool.name, tool.summary, *tool.tags]) for tool in self.tools),
            discipline=[tool.disciplines for tool in self.tools],
        )

"""The shape of directory.json."""

from functools import cached_property
from typing import Self

from pydantic import model_validator

from counterfoil.events.catalogue.field_types import Line, Link, Prose, Slug, Title, Written
from counterfoil.events.catalogue.snapshots import Snapshot, require_distinct
from counterfoil.kernel.contract import Name


class Discipline(Written):
    id: Slug
    title: Title
    summary: Prose = ""


class Tool(Written):
    id: Name
    name: Title
    summary: Prose = ""
    disciplines: tuple[Slug, ...] = ()
    tags: tuple[Title, ...] = ()
    release: Line | None = None
    license: Line | None = None
    url: Link | None = None
    repository: Link | None = None
    packages: tuple[Title, ...] = ()
    deprecated: bool = False
    source_ids: tuple[Name, ...] = ()
    """The ids that it had in the sources that it was merged from."""
    derived_from: Name | None = None
    source: Name | None = None


class Directory(Snapshot):
    disciplines: tuple[Discipline, ...] = ()
    tools: tuple[Tool, ...]

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        require_distinct("disciplines", (each.id for each in self.disciplines))
        require_distinct("tools", (tool.id for tool in self.tools))
        self.require_sources((f"tools {tool.id!r}", tool.source) for tool in self.tools)
        known = {each.id for each in self.disciplines}
        for tool in self.tools:
            if unknown := set(tool.disciplines) - known:
                raise ValueError(
                    f"tools {tool.id!r} names the discipline {min(unknown)!r}, which is not in disciplines"
                )
        _ = self.by_any_id
        return self

    @cached_property
    def by_any_id(self) -> dict[str, Tool]:
        """Raises `ValueError` if two records claim one id, unless one is derived from the other."""
        own = {tool.id: tool for tool in self.tools}
        origins = {tool.id: _origins(tool, own) for tool in self.tools}
        found: dict[str, Tool] = {}
        for tool in sorted(self.tools, key=lambda tool: len(origins[tool.id])):
            for id in (tool.id, *tool.source_ids):
                holder = found.setdefault(id, tool)
                if holder is not tool and (id == tool.id or holder.id not in origins[tool.id]):
                    raise ValueError(f"tools {holder.id!r} and {tool.id!r} both claim the id {id!r}")
        return found


def _origins(tool: Tool, own: dict[str, Tool]) -> set[str]:
    """The ids of the record that `tool` came from, of the one that that came from, and so on."""
    origins: set[str] = set()
    while tool.derived_from is not None:
        if tool.derived_from not in own:
            raise ValueError(f"tools {tool.id!r} is derived from {tool.derived_from!r}, which is not in tools")
        if tool.derived_from in origins:
            raise ValueError(f"tools {tool.id!r} is derived from itself")
        origins.add(tool.derived_from)
        tool = own[tool.derived_from]
    return origins

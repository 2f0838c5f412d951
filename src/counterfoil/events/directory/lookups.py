"""The directory's lookups."""

from counterfoil.events.catalogue.pagination import Counted, Offset
from counterfoil.events.directory.contract import DisciplineView, ListTools, ShowTool, ToolDetail, ToolView
from counterfoil.events.directory.index import DirectoryIndex
from counterfoil.events.directory.records import Tool
from counterfoil.events.directory.snapshot_cache import DirectoryCache

_EVERY_WORD = 0.999


def disciplines(cache: DirectoryCache, request: Offset) -> Counted[DisciplineView]:
    register = cache.current()
    counted = register.in_discipline
    page = request.page(register.disciplines, lambda each: DisciplineView(**dict(each), tools=len(counted[each.id])))
    return Counted[DisciplineView](**page, **register.snapshot.dated(cache.now()))


def tools(cache: DirectoryCache, request: ListTools) -> Counted[ToolView]:
    register = cache.current()
    discipline = register.discipline(request.discipline).id if request.discipline else None
    if request.query:
        visible = register.finder.among(discipline=[discipline] if discipline else None)
        (rows,) = (visible & (register.finder.coverage(request.query, beginnings=True) >= _EVERY_WORD)).nonzero()
        page = request.page(rows[: request.stop].tolist(), lambda row: view(register, register.tools[row]), len(rows))
    else:
        listed = register.in_discipline[discipline] if discipline else register.tools
        page = request.page(listed, lambda tool: view(register, tool))
    return Counted[ToolView](**page, **register.snapshot.dated(cache.now()))


def tool(cache: DirectoryCache, request: ShowTool) -> ToolDetail:
    register = cache.current()
    found = register.tool(request.id)
    derived = register.derived.get(found.id, [])
    return ToolDetail(**dict(view(register, found)), **register.snapshot.dated(cache.now()), derived=derived)


def view(register: DirectoryIndex, tool: Tool) -> ToolView:
    return ToolView.model_validate(vars(tool) | {"source": register.sources[tool.source]})

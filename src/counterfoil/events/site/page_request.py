"""One request: what it asks for, the lookups that answer it, and the page that they go into."""

import asyncio
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from counterfoil.events.catalogue.field_types import as_markdown
from counterfoil.events.catalogue.pagination import Counted
from counterfoil.events.catalogue.times import days_in_words, moment_in_words
from counterfoil.kernel.caller import Anonymous
from counterfoil.kernel.errors import Error
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.responses import base_url

_MOST_A_CALL = 1000


def tool_path(id: str) -> str:
    """Registry names have slashes, which are kept unless a browser would tidy them away."""
    return "/tools/" + quote(id, safe="@/" if {"", ".", ".."}.isdisjoint(id.split("/")) else "@")


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("counterfoil.events.site"),
    autoescape=jinja2.select_autoescape(("html", "xml")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
templates.filters |= {"moment": moment_in_words, "tool_path": tool_path, "markdown": as_markdown}
templates.globals |= {"days_in_words": days_in_words}


class PageRequest:
    def __init__(self, dispatcher: AsyncDispatcher, request: Request) -> None:
        self._dispatcher = dispatcher
        self._request = request
        self.base = base_url(request)
        self.id: str = request.path_params.get("id", "")

    def asked(self, name: str) -> str | None:
        return self._request.query_params.get(name, "").strip() or None

    def serves(self, operation: str) -> bool:
        return operation in self._dispatcher.operations

    async def look(self, name: str, /, **fields: Any) -> Any:
        return await self._dispatcher.call(Anonymous(), name, fields)

    async def everything(self, name: str, /, **fields: Any) -> Counted[Any]:
        """All the pages of a list as one. If an import comes between two of them, it starts again."""
        whole: Counted[Any] = await self.look(name, **fields, limit=_MOST_A_CALL)
        while whole.next:
            page: Counted[Any] = await self.look(name, **fields, limit=_MOST_A_CALL, cursor=whole.next)
            if (page.version, page.published_at, page.total) != (whole.version, whole.published_at, whole.total):
                return await self.everything(name, **fields)
            whole = page.model_copy(update={"items": whole.items + page.items})
        return whole

    async def sections(self) -> dict[str, bool]:
        """Each section that can be read, and whether it is real. An invented one is left out beside a real one."""
        real: dict[str, bool] = {}
        for section, name in (("events", "catalogue.events"), ("tools", "directory.disciplines")):
            with suppress(Error):
                real[section] = not (await self.look(name, limit=1)).invented
        return {section: is_real for section, is_real in real.items() if is_real or not any(real.values())}

    async def page(self, name: str, *, status: int = 200, **values: Any) -> Response:
        """`dated` is the result whose snapshot the page speaks for, and `path` the page's canonical one."""
        usual = {"dated": None, "data": None, "description": "", "path": None, "asked": self.asked, "at": self._at}
        text = await self.text(f"{name}.html", sections=await self.sections(), **usual | values)
        return HTMLResponse(text, status)

    async def text(self, template: str, **values: Any) -> str:
        return await asyncio.to_thread(templates.get_template(template).render, base=self.base, **values)

    def _at(self, cursor: object) -> str:
        """The query string of this page, moved to another offset."""
        kept = {name: self.asked(name) for name in ("q", "discipline")} | {"cursor": cursor}
        return "?" + urlencode({name: value for name, value in kept.items() if value})

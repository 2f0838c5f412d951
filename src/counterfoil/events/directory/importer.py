"""`directory import`."""

from contextlib import suppress
from typing import Any

from counterfoil.events.catalogue.contract import Imported
from counterfoil.events.catalogue.field_types import slug
from counterfoil.events.catalogue.snapshot_publisher import heading, importing, publish, source_for, summarised, text_of
from counterfoil.events.catalogue.snapshots import parsed, validated
from counterfoil.events.directory import server_json
from counterfoil.events.directory.contract import ImportTools
from counterfoil.events.directory.records import Directory, Tool
from counterfoil.events.directory.snapshot_cache import DIRECTORY_FILE, DirectoryCache
from counterfoil.kernel.errors import Invalid
from counterfoil.project.folder import Folder


def import_tools(cache: DirectoryCache, folder: Folder, request: ImportTools) -> Imported:
    written, warnings = text_of(folder, request.file), list[str]()
    value = parsed(written, request.file)
    if not (isinstance(value, dict) and "tools" in value and "name" not in value):
        with importing(request.file):
            tools = server_json.read(value, warnings)
        title = request.discipline or "MCP servers"
        filed = {"id": slug(title, "tools"), "title": title}
        value = {"disciplines": [filed], "tools": [{**tool, "disciplines": [filed["id"]]} for tool in tools]}
    stated = {"sources": [source_for(request.file, request.source_url)], **value}
    snapshot = validated(Directory, heading(stated, [written], request, cache.now()), request.file)

    before: set[str] = set()
    if request.merge and cache.stamp():
        snapshot = validated(Directory, _merged(cache.current().snapshot, snapshot), request.file)
    elif cache.stamp():
        with suppress(Invalid):  # Importing is also how a damaged snapshot is mended.
            before = {tool.id for tool in cache.current().tools}
    return Imported(
        **snapshot.dated(cache.now()),
        previous=publish(folder, DIRECTORY_FILE, snapshot),
        file=DIRECTORY_FILE,
        counts={"tools": len(snapshot.tools), "disciplines": len(snapshot.disciplines)},
        removed=sorted(before - snapshot.by_any_id.keys()),
        warnings=summarised(warnings),
    )


def _merged(old: Directory, new: Directory) -> dict[str, Any]:
    """A new record that shares any id with an old one updates it. The old one keeps its id, and answers to both."""
    tools = {tool.id: _written(tool, old) for tool in old.tools}
    matches = {tool.id: _match(tool, old) for tool in new.tools}
    for tool in new.tools:
        id = matches[tool.id]
        known, changes = tools.get(id, {}), _written(tool, new)
        changes["source_ids"] = [each for each in (tool.id, *tool.source_ids) if each != id]
        if tool.derived_from:
            changes["derived_from"] = matches[tool.derived_from]
        for name in ("source_ids", "disciplines", "tags"):
            changes[name] = list(dict.fromkeys([*known.get(name, ()), *changes.get(name, ())]))
        tools[id] = {**known, **changes, "id": id, "deprecated": tool.deprecated}
    return {
        **{name: value for each in (old, new) for name, value in each.model_dump(exclude_unset=True).items()},
        "sources": list({each.id: each for each in (*old.sources, *new.sources)}.values()),
        "disciplines": list({each.id: each for each in (*new.disciplines, *old.disciplines)}.values()),
        "tools": list(tools.values()),
    }


def _match(tool: Tool, old: Directory) -> str:
    """A derived record may share source ids with its original, so only its own id can match."""
    ids = (tool.id,) if tool.derived_from else (tool.id, *tool.source_ids)
    return next((old.by_any_id[id].id for id in ids if id in old.by_any_id), tool.id)


def _written(tool: Tool, directory: Directory) -> dict[str, Any]:
    return tool.model_dump(exclude_defaults=True) | {"source": tool.source or directory.sources[0].id}

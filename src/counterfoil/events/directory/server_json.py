"""Entries in the MCP registry's server.json format: one, a list, or a registry's reply or export."""

from collections.abc import Iterator
from typing import Any

from counterfoil.events.catalogue.formats.loose_values import fields, link, reading, records, stated, text
from counterfoil.events.catalogue.snapshots import describe

_OFFICIAL = "io.modelcontextprotocol.registry/official"


def read(written: Any, warnings: list[str]) -> list[dict[str, Any]]:
    """One tool for each server. Its latest version describes it, and each version resolves as `NAME@VERSION`."""
    tools: dict[str, dict[str, Any]] = {}
    settled: set[str] = set()
    for number, entry in enumerate(_entries(written), 1):
        server = fields(entry.get("server", entry), "server")
        with reading(describe(server, f"server number {number}")):
            meta = fields(entry.get("_meta"), "_meta") | fields(server.get("_meta"), "_meta")
            official = fields(meta.get(_OFFICIAL), _OFFICIAL)
            status = text(official.get("status"), server.get("status"), *_values(meta, "status")).lower()
            tool = _tool(server, meta, warnings)
        tool["deprecated"] = status == "deprecated"
        id = tool["id"]
        if status == "deleted":
            warnings.append("Left out an entry that the registry has deleted.")
            continue
        ids = list(dict.fromkeys([*tools.get(id, {}).get("source_ids", ()), *tool["source_ids"]]))
        tools[id] = (tools[id] if id in settled else tool) | {"source_ids": ids}
        if official.get("isLatest") or official.get("is_latest"):
            settled.add(id)
    if not tools:
        raise ValueError("it has no servers")
    return list(map(stated, tools.values()))


def _entries(written: Any) -> list[dict[str, Any]]:
    if isinstance(written, list):
        return records(written, "servers")
    top = fields(written, "it")
    top = fields(top.get("data", top), "data")
    if "servers" in top:
        return records(top["servers"], "servers")
    if top.keys() & {"name", "server"}:
        return [top]
    raise ValueError("it is neither a directory, which has tools, nor entries in the format of server.json")


def _tool(server: dict[str, Any], meta: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    if not (name := text(server.get("name"))):
        raise ValueError("it has no name")
    release = text(server.get("version"), fields(server.get("version_detail"), "version_detail").get("version"))
    repository = server.get("repository")
    packages = (
        (
            text(each.get("registryType"), each.get("registry_type"), each.get("registry_name")),
            text(each.get("identifier"), each.get("name")),
        )
        for each in records(server.get("packages"), "packages")
    )
    return {
        "id": name,
        "name": text(server.get("title"), name.rpartition("/")[2], name),
        "summary": text(server.get("description")),
        "tags": list(dict.fromkeys(_tags(meta))),
        "release": release,
        "url": link(text(server.get("websiteUrl"), server.get("website_url")), warnings),
        "repository": link(repository.get("url") if isinstance(repository, dict) else repository, warnings),
        "packages": [f"{registry}:{id}" if registry else id for registry, id in packages if id],
        "source_ids": list(filter(None, [release and f"{name}@{release}", text(server.get("id"))])),
    }


def _tags(meta: dict[str, Any]) -> Iterator[str]:
    lists = (value for value in _values(meta, "tags", "keywords", "categories") if isinstance(value, list))
    return filter(None, (text(tag) for tags in lists for tag in tags))


def _values(meta: dict[str, Any], *keys: str) -> Iterator[Any]:
    """Publishers keep their tags and their status at whatever depth of `_meta` they like."""
    for key, value in meta.items():
        if isinstance(value, dict):
            yield from _values(value, *keys)
        elif key in keys:
            yield value

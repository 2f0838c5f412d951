"""Filters a page of an MCP server's tools, so that one invalid tool does not make the others unusable."""

from typing import Any

from mcp_types.methods import validate_server_result

from counterfoil.kernel.errors import Invalid
from counterfoil.tools.schemas import Schema


def usable_page(page: dict[str, Any], revision: str) -> tuple[dict[str, Any], dict[str, str]]:
    """A raw `tools/list` result with only its usable tools, and why each of the others is left out, by name."""
    if not isinstance(page.get("tools"), list):
        return page, {}
    validate_server_result("tools/list", revision, page | {"tools": []})  # A fault in the page is no tool's.
    usable, left_out = [], {}
    for tool in page["tools"]:
        name = tool.get("name") if isinstance(tool, dict) else None
        if not (isinstance(name, str) and 0 < len(name) <= 128 and name.isprintable()):
            left_out[ascii(name)[:128]] = "Its name is empty, too long or not printable."
            continue
        try:
            usable.append(_checked(tool, page, revision))
        except Invalid as error:
            left_out[name] = error.message
    return page | {"tools": usable}, left_out


def _checked(tool: dict[str, Any], page: dict[str, Any], revision: str) -> dict[str, Any]:
    """Supplies a missing root type: arguments are always an object, and so is a result before 2026-07-28."""
    for keys in (["inputSchema"], ["inputSchema", "outputSchema"]):
        schemas = {key: tool.get(key) or {} for key in keys if key == "inputSchema" or tool.get(key) is not None}
        typed = tool | {
            key: each | {"type": each.get("type", "object")} for key, each in schemas.items() if isinstance(each, dict)
        }
        try:
            validate_server_result("tools/list", revision, page | {"tools": [typed]})
        except ValueError:
            continue
        Schema(typed["inputSchema"], "Its input schema")
        Schema(typed.get("outputSchema") or {}, "Its output schema")
        return typed
    raise Invalid("invalid_tool", "Its definition is not one that MCP allows.", "Tell the server's maker.")

"""Turns a server's result into the JSON value that a model is given."""

from typing import Any

import mcp_types as types

from counterfoil.kernel import jsontext
from counterfoil.tools.interface import Described, Errored, OutcomeUnknown
from counterfoil.tools.mcp.config import Server
from counterfoil.tools.secret_masking import masked


def value_of(server: Server, tool: types.Tool, result: types.CallToolResult) -> Any:
    """Raises `Errored` for the tool's own report of failure, and `OutcomeUnknown` for a result that is not one."""
    blocks = list(map(_shown, result.content))
    text = "\n".join(blocks)
    if result.result_type != "complete":
        raise OutcomeUnknown(f"{server} answered with something other than a finished result.")
    if result.is_error:  # Server SDKs report any uncaught exception in this way, even one that follows the effect.
        said = masked(server.secrets.hide(text))
        raise Errored(said or f"{server} reported that {tool.name} failed, and gave no reason.")
    if result.structured_content is None:
        if tool.output_schema is None:
            return text
        if "structured_content" not in result.model_fields_set:
            raise OutcomeUnknown(f"{server} left out the structured content that {tool.name}'s output schema promises.")
    try:
        value = jsontext.decode(jsontext.encode(result.structured_content))
    except ValueError:
        raise OutcomeUnknown(f"{server} sent a result that is nested too deeply, or is not finite.") from None
    more = "\n".join(block for block in blocks if block.strip() and not _repeats(block, value))
    return Described(value, more) if more else value


def _repeats(block: str, value: Any) -> bool:
    """Whether a block is only the structured content again. SDKs wrap what is not an object as `{"result": ...}`."""
    forms = [value]
    if isinstance(value, dict) and value.keys() == {"result"}:
        inner = value["result"]
        forms += [inner, *(inner if isinstance(inner, list) else ())]
    try:
        return block in forms or jsontext.decode(block) in forms
    except jsontext.BadJson:
        return False


def _shown(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[link to {block.name}: {_short(block.uri)}]"
    if not isinstance(block, types.EmbeddedResource):
        return f"[{_size(block.data)} of {block.mime_type}, not shown]"
    if isinstance(resource := block.resource, types.TextResourceContents):
        return resource.text
    return f"[{_size(resource.blob)} of {resource.mime_type or 'binary data'} at {_short(resource.uri)}, not shown]"


def _size(base64: str) -> str:
    return f"{len(base64.rstrip('=')) * 3 // 4:,} bytes"


def _short(uri: str) -> str:
    return uri.partition(",")[0] if uri.startswith("data:") else uri

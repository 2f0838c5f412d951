"""Turns a server's result into the JSON value and the attachments that a model is given."""

import base64
from typing import Any

import mcp_types as types

from counterfoil.kernel import jsontext
from counterfoil.kernel.attachments import Attachment, Collected, media_type_of
from counterfoil.tools.interface import Described, Errored, OutcomeUnknown, WithAttachments
from counterfoil.tools.mcp.config import Server
from counterfoil.tools.secret_masking import masked


def value_of(server: Server, tool: types.Tool, result: types.CallToolResult) -> Any:
    """Raises `Errored` for the tool's own report of failure, and `OutcomeUnknown` for a result that is not one."""
    if result.result_type != "complete":
        raise OutcomeUnknown(f"{server} answered with something other than a finished result.")
    if result.is_error:  # Server SDKs report any uncaught exception in this way, even one that follows the effect.
        said = masked(server.secrets.hide("\n".join(map(_shown, result.content))))
        raise Errored(said or f"{server} reported that {tool.name} failed, and gave no reason.")
    found = Collected()
    blocks = [found.add(each) if (each := _attachment(block)) else _shown(block) for block in result.content]
    value: Any = result.structured_content
    if value is None and (tool.output_schema is None or "structured_content" not in result.model_fields_set):
        value = "\n".join(blocks)
    elif more := "\n".join(block for block in blocks if block.strip() and not _repeats(block, value)):
        value = Described(value, more)
    return WithAttachments(value, found) if found else value


def _attachment(block: types.ContentBlock) -> Attachment | None:
    """The block's image or PDF, if its bytes are those of one."""
    if isinstance(block, types.ImageContent):
        written, name = block.data, None
    elif isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.BlobResourceContents):
        written, name = block.resource.blob, _short(block.resource.uri).partition("?")[0].rpartition("/")[2]
    else:
        return None
    try:
        data = base64.b64decode(written)
    except ValueError:
        return None
    return Attachment(data, media_type, name) if (media_type := media_type_of(data)) else None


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


def _size(written: str) -> str:
    return f"{len(written.rstrip('=')) * 3 // 4:,} bytes"


def _short(uri: str) -> str:
    return uri.partition(",")[0] if uri.startswith("data:") else uri

"""Reads the reply of a status URL. It settles a call only if it is about that call.

A status code is not enough: an empty search and a sign-in page answer 200, and a mistyped path answers 404.
"""

import re
from typing import Any

from counterfoil.kernel import jsontext
from counterfoil.tools.interface import ToolContext

RECEIPT_FIELDS = ("receipt_id", "receipt", "id")

_PAYLOADS = ("data", "items", "results", "result", "records")
_FLAGS = ("found", "exists", "ok", "success")
_ECHOES = ("query", "filter", "filters", "params", "args")
_NOT_DONE = re.compile(
    r"fail|error|not.?found|unknown|missing|none|declin|reject|denied|cancel|void|expired|pending|processing|queued",
    re.IGNORECASE,
)


def shows_call(reply: Any, ctx: ToolContext, *, key_in_path: bool) -> bool:
    """Whether the body of a 200 holds a record of the call, and does not say that it failed or is unfinished."""
    if _holds(reply, {ctx.idempotency_key, ctx.references.get("receipt_id", ctx.idempotency_key)}):
        return True
    if not key_in_path or not isinstance(reply, dict) or _is_negative(reply):
        return False
    # A record that lives at the key's own address need not repeat the key. A query may have been ignored.
    shared = reply.keys() & ctx.arguments.keys()
    is_record = shared or any(reply.get(name) for name in RECEIPT_FIELDS)
    return bool(is_record) and all(reply[name] == ctx.arguments[name] for name in shared)


def denies_call(body: str, ctx: ToolContext) -> bool:
    """Whether the body of a 404 is JSON that names the call's key. A router's echo of the URL does not count."""
    try:
        jsontext.decode(body)
    except jsontext.BadJson:
        return False
    return any(ctx.idempotency_key in word and not re.search(r"[/?]", word) for word in re.split(r'[\s"]', body))


def _holds(value: Any, ids: set[str]) -> bool:
    if isinstance(value, list):
        return any(_holds(item, ids) for item in value)
    if isinstance(value, dict):
        return not _is_negative(value) and any(_holds(value[name], ids) for name in value if name not in _ECHOES)
    return isinstance(value, str) and value in ids


def _is_negative(record: dict[str, Any]) -> bool:
    return (
        any(name in record and not record[name] for name in (*_PAYLOADS, *_FLAGS))
        or any(record.get(name) for name in ("error", "errors"))
        or any(isinstance(word := record.get(name), str) and _NOT_DONE.search(word) for name in ("status", "state"))
    )

"""Errors in the form that each binding prescribes, including those for which A2A has no code of its own."""

import json
from typing import Any

from a2a.utils import errors
from a2a.utils.error_handlers import ERROR_INFO_TYPE
from starlette.requests import Request
from starlette.responses import Response

from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Conflict, Error, Invalid, NotFound
from counterfoil.kernel.jsontext import well_formed

RPC_PATHS = ("/a2a", "/a2a/")
REST_MEDIA = "application/a2a+json"

_SERVER_ERROR = -32000  # JSON-RPC leaves this to the server, and A2A's own begin at -32001.
_MALFORMED = "The request does not fit the A2A 1.0 schema."
_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    405: "UNIMPLEMENTED",
    408: "DEADLINE_EXCEEDED",
    421: "PERMISSION_DENIED",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def to_a2a_error(error: Error) -> errors.A2AError:
    kind: type[errors.A2AError] = errors.InternalError
    if error.code == "run_finished":
        kind = errors.TaskNotCancelableError
    elif isinstance(error, Invalid | NotFound) or error.code == "key_conflict":
        kind = errors.InvalidParamsError
    elif isinstance(error, Conflict):
        kind = errors.UnsupportedOperationError
    return kind(well_formed(str(error)), {"code": error.code})


def response(request: Request, error: Error, status: int, id: Any = None) -> Response:
    """For what HTTP has a status for: a missing token, a forbidden call, a limit, an unknown path."""
    message = well_formed(str(error))
    info = {"reason": error.code.upper(), "domain": "counterfoil", "metadata": {"code": error.code}}
    details = [{"@type": ERROR_INFO_TYPE, **info}]
    if request.scope["path"] in RPC_PATHS:
        reply = {"jsonrpc": "2.0", "id": id, "error": {"code": _SERVER_ERROR, "message": message, "data": details}}
        return Response(jsontext.encode(reply), status, media_type="application/json")
    name = _STATUS_NAMES.get(status, "INVALID_ARGUMENT" if status < 500 else "INTERNAL")
    reply = {"error": {"code": status, "status": name, "message": message, "details": details}}
    return Response(jsontext.encode(reply), status, media_type=REST_MEDIA)


def sanitize_sdk_error(answer: Response) -> Response:
    """The SDK quotes a value that it could not parse, and puts lists where `ErrorInfo` may hold only text."""
    body = bytes(getattr(answer, "body", b""))
    if ERROR_INFO_TYPE.encode() not in body or "error" not in (reply := json.loads(body)):
        return answer
    error = reply["error"]
    info = (error.get("data") or error["details"])[0]
    if info["reason"] == "INVALID_REQUEST" or "parseError" in info["metadata"]:
        error["message"] = _MALFORMED
        if "jsonrpc" not in reply:
            info["reason"] = "INVALID_PARAMS"  # As JSON-RPC names the same fault.
    info["metadata"] = {name: value for name, value in info["metadata"].items() if name == "code"}
    return Response(jsontext.encode(reply), answer.status_code, media_type=answer.media_type)

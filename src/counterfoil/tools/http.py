"""Tools that counterfoil.toml declares with a `url`. Each attempt is one request: never retried, never redirected.

Each request has a new connection. One that crossed a server's closing of an idle connection would be an unknown
outcome, and that costs more than a handshake.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from counterfoil.kernel import jsontext
from counterfoil.kernel.attachments import Attachment, media_type_of
from counterfoil.kernel.digests import json_digest
from counterfoil.kernel.errors import Invalid
from counterfoil.net.address import Address, address_of, basic_credentials
from counterfoil.net.offload import preload
from counterfoil.project.settings import ToolSettings
from counterfoil.tools import event_loop
from counterfoil.tools.http_request import Request, call_request, check_templates, status_request
from counterfoil.tools.http_status import RECEIPT_FIELDS, denies_call, shows_call
from counterfoil.tools.interface import DidNotHappen, Errored, Happened, OutcomeUnknown, Tool, ToolContext, ToolError
from counterfoil.tools.secret_masking import masked
from counterfoil.tools.spec import ToolSpec

if TYPE_CHECKING:
    import httpx2

MAX_RESPONSE_BYTES = 4 * 1024 * 1024

# HTTP defines these as turning a request away for its credentials, its form or its rate, before it is acted on.
_REJECTED_STATUSES = {401, 405, 407, 411, 412, 413, 414, 415, 417, 421, 425, 426, 428, 429, 431}
# Frameworks answer with these when a handler raises, which may be halfway. Of the rest, a 408 may leave work going
# on, and a 409 is how a service says that this key's first request is under way.
_ERRORS = {status for status in HTTPStatus if 400 <= status < 500} - _REJECTED_STATUSES - {408, 409}
_REQUEST_IDS = ("request-id", "x-request-id", "x-amzn-requestid", "x-amz-request-id", "x-correlation-id")
_RECEIPTS = ("receipt-id", "x-receipt-id")
_LONGEST_REFERENCE = 500
_STOPPED = "The call was stopped before it was sent."


@dataclass
class _Reply:
    """As much of a response as has arrived."""

    head: "httpx2.Response | None" = None
    body: bytearray = field(default_factory=bytearray)
    broken: str | None = None
    """Why the rest never came."""

    @property
    def status(self) -> int:
        return self.head.status_code if self.head else 0

    @property
    def text(self) -> str:
        return self.body.decode((self.head and self.head.encoding) or "utf-8", "replace").removeprefix("\ufeff")

    def header(self, *names: str) -> str:
        return next((self.head.headers[name] for name in names if self.head and name in self.head.headers), "")


def http_tool(name: str, settings: ToolSettings) -> Tool:
    """Raises `Invalid` for unsafe templates. Variables are read at each call, and no request is made here."""
    check_templates(name, settings)
    binding = settings.model_dump(include={"url", "method", "headers", "status_url"})
    spec = ToolSpec(
        name=name,
        kind="http",
        description=settings.description,
        input_schema=settings.input_schema,
        output_schema=settings.output_schema,
        revision=None if settings.revision is None else str(settings.revision),
        binding=json_digest(binding),
        reconciles=settings.status_url is not None,
    )
    reconcile = partial(_reconcile, name, settings) if spec.reconciles else None
    return Tool(spec=spec, invoke=partial(_invoke, name, settings), reconcile=reconcile)


async def _invoke(name: str, settings: ToolSettings, ctx: ToolContext) -> Any:
    try:
        request = call_request(name, settings, ctx)
    except Invalid as error:
        raise ToolError(str(error)) from None
    service = f"The service behind {name}"
    reply, result = await _exchange(request, ctx, service), None
    try:
        if reply.status in _REJECTED_STATUSES | _ERRORS:
            said = _error_text(reply, request)
            message = f"{service} answered {reply.status}" + (f": {said}" if said else ".")
            raise ToolError(message) if reply.status in _REJECTED_STATUSES else Errored(message)
        result = _result(service, reply, request)
        return result
    finally:
        if references := _references(request, reply, result):
            await asyncio.to_thread(ctx.record, **references)


def _reconcile(name: str, settings: ToolSettings, ctx: ToolContext) -> Happened | DidNotHappen:
    service = f"The status URL of {name}"
    try:
        request = status_request(name, settings, ctx)
        reply = event_loop.run(_exchange(request, ctx, service), ctx.stop)
    except (Invalid, ToolError) as error:  # That the query did not happen says nothing of the call.
        raise OutcomeUnknown(str(error)) from None
    if reply.status == HTTPStatus.NOT_FOUND:
        if not reply.broken and denies_call(reply.text, ctx):
            return DidNotHappen()
        message = f"{service} answered 404 without naming this call, as a wrong address would."
        raise OutcomeUnknown(message, _error_text(reply, request))
    if reply.head and reply.status != HTTPStatus.OK:
        raise _unexpected(service, reply, request)
    result = _result(service, reply, request)
    if not shows_call(result, ctx, key_in_path=ctx.idempotency_key in request.url.partition("?")[0]):
        raise OutcomeUnknown(f"{service} answered 200 with no record of this call.", _error_text(reply, request))
    return Happened(result)


async def _exchange(request: Request, ctx: ToolContext, service: str) -> _Reply:
    """Raises `ToolError` only if nothing was sent. When `ctx.stop` cancels it, it returns as much as had come."""
    reply, exchange = _Reply(), None
    try:
        await preload("counterfoil.net.exchange")
        await preload("httpx2")
        import httpx2

        from counterfoil.net.exchange import Exchange, NetworkError

        address, headers = _address_and_headers(request, service)
        if ctx.cancelled:
            raise ToolError(_STOPPED)
        try:
            with Exchange(address, keep_alive=False) as exchange:
                response = await exchange.send(request.method, headers, request.body)
                reply.head = httpx2.Response(response.status, headers=httpx2.Headers(response.headers, "utf-8"))
                while len(reply.body) <= MAX_RESPONSE_BYTES and (chunk := await response.read()):
                    reply.body += chunk
        except NetworkError as error:
            # Only the kind of error is told, since its text may quote the host, or a secret that the service echoed.
            if not (exchange and exchange.begun):
                message = f"{service} could not be reached ({error.kind}), so nothing was sent."
                hint = "Check its address and certificate, any proxy, and that it is running."
                raise ToolError(f"{message} {hint}") from None
            reply.broken = f"broke off the exchange ({error.kind})"
    except asyncio.CancelledError:
        if not ctx.stop.is_set():
            raise
        if not (exchange and exchange.begun):
            raise ToolError(_STOPPED) from None
        reply.broken = "had not finished answering when the call was stopped"
    if len(reply.body) > MAX_RESPONSE_BYTES:
        reply.broken = f"sent more than {MAX_RESPONSE_BYTES:,} bytes"
    return reply


def _address_and_headers(request: Request, service: str) -> tuple[Address, dict[str, str | bytes]]:
    import httpx2

    try:
        url = httpx2.URL(request.url)
        address = address_of(f"{url.scheme}://{url.netloc.decode()}")
    except (httpx2.InvalidURL, UnicodeError):
        address = None
    if address is None:
        raise ToolError(f"{service} has a URL that is too long or not valid, so nothing was sent.")
    headers: dict[str, str | bytes] = {"accept-encoding": "gzip", **request.headers}
    if url.userinfo:
        headers["authorization"] = basic_credentials(url.username, url.password)
    return address._replace(target=url.raw_path.decode()), headers


def _result(service: str, reply: _Reply, request: Request) -> Any:
    if reply.head and not reply.head.is_success:
        raise _unexpected(service, reply, request)
    if len(reply.body) > MAX_RESPONSE_BYTES:
        return f"[{service} answered {reply.status} with more than {MAX_RESPONSE_BYTES:,} bytes, which were not kept.]"
    if reply.broken:
        raise OutcomeUnknown(f"{service} {reply.broken}.")
    if not reply.body.strip():
        return {"status": reply.status}
    media_type = reply.header("content-type").partition(";")[0].strip().lower()
    if media_type.endswith(("/json", "+json")):
        with suppress(jsontext.BadJson):  # The status says that it was done, so what is not JSON is kept as text.
            return jsontext.decode(reply.text)
    if found := media_type_of(data := bytes(reply.body)):
        return Attachment(data, found)
    if media_type.startswith("text/") or {"\0", "\ufffd"}.isdisjoint(reply.text):
        return reply.text
    return f"[{len(reply.body):,} bytes of {media_type or 'binary data'}, not shown]"


def _unexpected(service: str, reply: _Reply, request: Request) -> OutcomeUnknown:
    answered = f"{service} answered {reply.status}"
    if 300 <= reply.status < 400:
        return OutcomeUnknown(f"{answered}, a redirect, which is never followed. Give the tool the final URL.")
    return OutcomeUnknown(f"{answered}.", _error_text(reply, request))


def _error_text(reply: _Reply, request: Request) -> str:
    # A cut could leave half a secret unhidden.
    return "" if reply.broken else masked(request.secrets.hide(reply.text))


def _references(request: Request, reply: _Reply, result: object) -> dict[str, str]:
    fields = result if isinstance(result, dict) else {}
    in_body = next((str(fields[name]) for name in RECEIPT_FIELDS if type(fields.get(name)) in (str, int)), "")
    found = {
        "request_id": reply.header(*_REQUEST_IDS),
        "receipt_id": reply.header(*_RECEIPTS) or in_body,
        "status_ref": reply.header("location"),
    }
    return {name: request.secrets.hide(value)[:_LONGEST_REFERENCE] for name, value in found.items() if value}

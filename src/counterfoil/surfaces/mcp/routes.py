"""`/mcp`: Streamable HTTP. Any request can go to any server."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types import ClientCapabilities
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from counterfoil.app.services import Services
from counterfoil.kernel import jsontext
from counterfoil.kernel.caller import Anonymous, Credential
from counterfoil.kernel.errors import NotFound, no_credential
from counterfoil.kernel.ids import new_id
from counterfoil.surfaces.mcp import elicitation, resumable_streams, server
from counterfoil.surfaces.mcp.request_context import EARLIER_REVISION, Exchange
from counterfoil.surfaces.mcp.sessions import TAKES_FORMS, Session
from counterfoil.surfaces.mcp.subscriptions import Subscriptions
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.event_store import SqlEventStore
from counterfoil.surfaces.shared.offered_operations import Switches
from counterfoil.surfaces.shared.responses import EventStream, Surface, credential_of, replay_body, unless_disconnected

_EXCHANGE = "counterfoil.surfaces.mcp"
_SESSION = "mcp-session-id"


def surface(dispatcher: AsyncDispatcher, services: Services) -> Surface:
    endpoint = _Endpoint(dispatcher, services)
    return Surface([Route("/mcp", endpoint)], endpoint.running)


class _Endpoint:
    def __init__(self, dispatcher: AsyncDispatcher, services: Services) -> None:
        settings = dispatcher.settings().server
        self._dispatcher = dispatcher
        self._services = services
        self._subscriptions = Subscriptions(dispatcher)
        # A client looks for the issuer only once it has been refused.
        self._requires_auth = settings.oidc is not None and not dispatcher.public_only
        methods = server.build(
            dispatcher,
            lambda ctx: ctx.request.scope[_EXCHANGE],  # type: ignore[union-attr]
            lambda: Switches.of(dispatcher.settings(), public_only=dispatcher.public_only),
            self._subscriptions,
        )
        self._streaming, self._buffered = (
            StreamableHTTPSessionManager(
                methods, stateless=True, json_response=whole, max_request_body_size=settings.max_body_bytes
            )
            for whole in (False, True)
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._streaming.run(), self._buffered.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        app = await self._route(request)
        await app(scope, replay_body(await request.body(), receive), send)

    async def _route(self, request: Request) -> ASGIApp:
        """The SDK has neither sessions nor streams that outlive a process, so those requests are answered here."""
        credential, revision = credential_of(request), request.headers.get("mcp-protocol-version")
        if self._requires_auth and isinstance(credential, Anonymous):
            raise no_credential()
        exchange = request.scope[_EXCHANGE] = Exchange(credential, None, request.headers.get("idempotency-key"))
        body = await request.body()
        if self._dispatcher.public_only or revision not in (None, *HANDSHAKE_PROTOCOL_VERSIONS):
            return self._streaming.handle_request
        hello = _message(body, b'"initialize"')
        if request.method == "POST" and hello.get("method") == "initialize":
            response = await self._respond(request, exchange)
            if response.status_code == 200 and "result" in jsontext.decode(bytes(response.body)):
                response.headers[_SESSION] = new_id("ses") + TAKES_FORMS * _takes_forms(hello)
            return response
        exchange.session = self._session(credential, request.headers.get(_SESSION))
        if request.method == "POST" and exchange.session and exchange.session.takes_forms:
            reply = _message(body, b'"qst_')
            if "method" not in reply and re.fullmatch(r"qst_[0-9a-z]{20}", str(reply.get("id"))):
                elicitor = elicitation.Elicitor(self._dispatcher, credential, exchange.session)
                await elicitor.answer_or_give_up(reply["id"], reply.get("result"))
                return Response(status_code=202)
        if request.method == "POST" and revision == EARLIER_REVISION:
            exchange.resumable = "text/event-stream" in request.headers.get("accept", "")
            return await unless_disconnected(request, self._respond(request, exchange))
        if request.method == "GET" and (last_id := request.headers.get("last-event-id")):
            frames = await self._streams(credential).resume(last_id)
            return EventStream(frames) if frames else Response(status_code=204)
        if request.method == "GET" and exchange.session and not isinstance(credential, Anonymous):
            slot = await self._subscriptions.slot(credential)
            updates = self._subscriptions.updates(credential, exchange.session)
            return EventStream(resumable_streams.of_updates(updates), slot)
        return self._streaming.handle_request

    def _session(self, credential: Credential, id: str | None) -> Session | None:
        if id is None:
            return None
        if not re.fullmatch(rf"ses_[0-9a-z]{{20}}({TAKES_FORMS})?", id):
            raise NotFound("session_not_found", "This server did not give out that session.", "Initialize again.")
        # An anonymous caller has no runs to follow, so their session is not stored.
        return Session() if isinstance(credential, Anonymous) else Session(self._event_store(credential), id)

    def _event_store(self, credential: Credential) -> SqlEventStore:
        return SqlEventStore(self._dispatcher, self._services.store, credential)

    def _streams(self, credential: Credential) -> resumable_streams.Streams:
        return resumable_streams.Streams(self._dispatcher, self._event_store(credential), credential)

    async def _respond(self, request: Request, exchange: Exchange) -> Response:
        """The SDK checks and answers the request. If that left a run to wait for, the answer is our stream instead."""
        sent: list[Message] = []

        async def collect(message: Message) -> None:
            sent.append(message)

        await self._buffered.handle_request(request.scope, replay_body(await request.body(), request.receive), collect)
        if exchange.deferred:
            return EventStream(await self._streams(exchange.credential).open(exchange.deferred))
        headers = {name.decode(): value.decode() for name, value in sent[0]["headers"]}
        return Response(b"".join(each.get("body", b"") for each in sent), sent[0]["status"], headers)


def _message(body: bytes, mark: bytes) -> dict[str, Any]:
    """Empty unless the body is an object with `mark` in it, which spares most requests from being parsed twice."""
    with suppress(jsontext.BadJson):
        if mark in body and isinstance(message := jsontext.decode(body), dict):
            return message
    return {}


def _takes_forms(hello: dict[str, Any]) -> bool:
    """For an `initialize` that the SDK has accepted."""
    return elicitation.takes_forms(ClientCapabilities.model_validate(hello["params"]["capabilities"]))

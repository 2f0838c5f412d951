"""`/healthz` and `/metrics`."""

import asyncio

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.exposition import generate_latest
from sqlalchemy import literal, select
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from counterfoil.app.services import Services
from counterfoil.kernel.errors import Error, Forbidden, Unavailable
from counterfoil.kernel.operation import OVERSEERS
from counterfoil.observability import logs
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.responses import Surface, credential_of, json_response


def surface(dispatcher: AsyncDispatcher, services: Services) -> Surface:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    calls = Counter("counterfoil_calls", "Calls, by `ok` or error code.", ("operation", "outcome"), registry=registry)
    times = Histogram("counterfoil_call_seconds", "How long calls took.", ("operation",), registry=registry)

    def measure(operation: str, outcome: str, seconds: float) -> None:
        calls.labels(operation, outcome).inc()
        times.labels(operation).observe(seconds)

    dispatcher.measure = measure

    def ping_store() -> None:
        try:
            with services.store.read() as tx:
                tx.execute(select(literal(1)))
        except Error as error:  # Its message names paths and hosts, which are not for whoever asks.
            logs.failure("store.unusable", error)
            raise Unavailable(error.code, "The store cannot be used.", "The server's log has the cause.") from None

    async def health(request: Request) -> Response:
        if not dispatcher.public_only:
            await asyncio.to_thread(ping_store)
        return json_response({"status": "ok"})

    async def metrics(request: Request) -> Response:
        if (
            not dispatcher.settings().server.public_metrics
            and (await dispatcher.caller(credential_of(request))).role not in OVERSEERS
        ):
            hint = "Use an auditor's token, or set public_metrics = true in [server]."
            raise Forbidden("role_not_allowed", "Metrics are for admins and auditors.", hint)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return Surface([Route("/healthz", health), Route("/metrics", metrics)])

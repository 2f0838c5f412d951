"""`POST /agui/AGENT`: starts or resumes a run, and streams it until it stops."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import ExitStack
from functools import partial

from ag_ui.core import BaseEvent
from ag_ui.encoder import EventEncoder
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from counterfoil.app.services import Services
from counterfoil.kernel.errors import Error, Unavailable
from counterfoil.runs.contract.stream import RunUpdates
from counterfoil.surfaces.agui import interrupts, message_conversion
from counterfoil.surfaces.agui.event_conversion import EventConverter
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.responses import EventStream, Surface, credential_of
from counterfoil.surfaces.shared.run_follower import updates


def surface(dispatcher: AsyncDispatcher, services: Services) -> Surface:
    return Surface([Route("/agui/{agent}", partial(_run, dispatcher), methods=["POST"])])


async def _run(dispatcher: AsyncDispatcher, request: Request) -> Response:
    credential, agent = credential_of(request), request.path_params["agent"]
    with ExitStack() as slot:
        slot.enter_context(await dispatcher.stream_slot(credential))  # First, so that a refusal leaves no run behind.
        asked = message_conversion.read(await request.body())
        if asked.resume:
            start = await interrupts.resume(dispatcher, credential, agent, asked.thread_id, asked.resume)
        else:
            run = await dispatcher.call(credential, "runs.start", message_conversion.start_fields(asked, agent))
            start = interrupts.Position(run.id)
        pages = updates(dispatcher, credential, start.run, start.cursor)
        return EventStream(_frames(EventConverter(asked, start), pages), slot.pop_all())


async def _frames(converter: EventConverter, pages: AsyncIterator[RunUpdates]) -> AsyncGenerator[bytes, None]:
    yield _encoded([converter.started()])
    try:
        async for page in pages:
            yield _encoded(each for event in page.items for each in converter.convert(event))
            if page.ended:
                return
        hint = "Send the same request again when a server is up."
        raise Unavailable("server_stopping", "The server is stopping. The run goes on.", hint)
    except Error as error:
        yield _encoded(converter.failed(error))


def _encoded(events: Iterable[BaseEvent]) -> bytes:
    return "".join(map(EventEncoder().encode, events)).encode()

"""A run's events as server-sent events. An event's id is its place in the journal, so any server can resume."""

from collections.abc import AsyncGenerator, AsyncIterator

from starlette.requests import Request
from starlette.responses import Response

from counterfoil.kernel.errors import Error
from counterfoil.runs.contract.runs import RunEvents
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.responses import EventStream, credential_of, sse_frame
from counterfoil.surfaces.shared.run_follower import follow


async def stream(dispatcher: AsyncDispatcher, request: Request) -> Response:
    credential = credential_of(request)
    pages = follow(dispatcher, credential, request.path_params["id"], request.headers.get("last-event-id") or None)
    first = await anext(pages)
    if first.state.final and not first.items:
        return Response(status_code=204)  # The one answer that stops an EventSource from reconnecting.
    slot = await dispatcher.stream_slot(credential)
    return EventStream(_frames(first, pages), slot)


async def _frames(page: RunEvents | None, pages: AsyncIterator[RunEvents]) -> AsyncGenerator[bytes, None]:
    state = None
    try:
        while page:
            frames = [sse_frame("entry", event.model_dump(mode="json"), event.seq) for event in page.items]
            if not page.next and page.state != state:
                state = page.state
                frames.append(sse_frame("state", {"run": page.run, "state": state}))
            yield b"".join(frames)
            page = await anext(pages, None)
    except Error as error:
        yield sse_frame("error", error.as_json())

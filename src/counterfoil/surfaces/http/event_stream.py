"""A run's events as server-sent events. An event's id is its place in the journal, so any server can resume."""

from collections.abc import AsyncGenerator, AsyncIterator

from starlette.requests import Request
from starlette.responses import Response

from counterfoil.kernel.errors import Error
from counterfoil.runs.contract.runs import RunEvents
from counterfoil.runs.contract.stream import RunUpdates
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.responses import EventStream, credential_of, sse_frame
from counterfoil.surfaces.shared.run_follower import follow, updates


async def entries(dispatcher: AsyncDispatcher, request: Request) -> Response:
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


async def typed_events(dispatcher: AsyncDispatcher, request: Request) -> Response:
    credential, cursor = credential_of(request), request.headers.get("last-event-id") or None
    pages = updates(dispatcher, credential, request.path_params["id"], cursor)
    first = await anext(pages, None)
    if cursor and first and first.cursor == cursor and first.ended:
        return Response(status_code=204)

    async def frames(page: RunUpdates | None) -> AsyncGenerator[bytes, None]:
        try:
            while page:
                yield b"".join(sse_frame(each.type, each.model_dump(mode="json"), each.cursor) for each in page.items)
                page = await anext(pages, None)
        except Error as error:
            yield sse_frame("error", error.as_json())

    return EventStream(frames(first), await dispatcher.stream_slot(credential))

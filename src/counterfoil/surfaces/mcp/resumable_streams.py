"""The event streams of revision 2025-11-25.

The database keeps which request a resumable stream answers. Its events are made from the run's own entries, and an
event's id is `STREAM/SEQ.NUMBER`, so any server can carry on from any of them, and erasure leaves no second copy.
"""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from mcp import MCPError
from pydantic import BaseModel

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.errors import Error, NotFound
from counterfoil.kernel.ids import new_id
from counterfoil.surfaces.mcp import elicitation, results, run_waiter, subscriptions
from counterfoil.surfaces.mcp.request_context import RunWait
from counterfoil.surfaces.mcp.sessions import Session
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.event_store import EventStore
from counterfoil.surfaces.shared.responses import sse_frame

_RETRY = b"retry: 1000\n"
_END = "end"
_QUESTION = 9
"""The number of a question's request, which follows all else that an entry gives rise to."""
_EVENT_ID = re.compile(rf"(str_\w{{20}})/(?:([0-9]{{1,15}})\.([0-9])|{_END})")


@dataclass(frozen=True)
class Streams:
    dispatcher: AsyncDispatcher
    store: EventStore
    credential: Credential

    async def open(self, wait: RunWait) -> AsyncGenerator[bytes, None]:
        stream = new_id("str")
        await self.store.put(stream, 0, wait.model_dump_json().encode())
        return self._frames(stream, wait, None)

    async def resume(self, last_id: str) -> AsyncGenerator[bytes, None] | None:
        """`None` if the client has had everything."""
        if not (found := _EVENT_ID.fullmatch(last_id)) or not (kept := (await self.store.get(found[1])).get(0)):
            hint = "Find its run with tasks/list."
            raise NotFound("stream_not_found", "That stream is unknown, or has expired.", hint)
        if found[2] is None:
            return None
        return self._frames(found[1], RunWait.model_validate_json(kept), (int(found[2]), int(found[3])))

    async def _frames(self, stream: str, wait: RunWait, last: tuple[int, int] | None) -> AsyncGenerator[bytes, None]:
        yield _RETRY + (b"\n" if last else f"id: {stream}/0.0\ndata:\n\n".encode())
        last, failure = last or (0, 0), None
        cursor = str(max(last[0] - 1, 0))  # The last entry may have had more to say.
        session = Session(self.store, wait.ask_in) if wait.ask_in else None
        elicitor = elicitation.Elicitor(self.dispatcher, self.credential, session) if session else None
        progress = run_waiter.progress(self.dispatcher, self.credential, wait.pending, cursor, elicitor)
        seq, asked = last[0], set[str]()
        try:
            async with aclosing(progress) as batches:
                async for events, question in batches:
                    yield b"".join(
                        _frame(_fields(notification), f"{stream}/{event.seq}.{number}")
                        for event in events
                        for number, notification in enumerate(run_waiter.notifications(wait, event))
                        if (event.seq, number) > last
                    )
                    seq = events[-1].seq if events else seq
                    if question and question.id not in asked:
                        # Its id is the question's, so the reply may go to any server.
                        request = {
                            "id": question.id,
                            **_fields(elicitation.request(question, run_waiter.related(wait.pending))),
                        }
                        if asked or (seq, _QUESTION) > last:
                            yield _frame(request, f"{stream}/{seq}.{_QUESTION}")
                        asked.add(question.id)
        except Error as error:
            failure = error
        if self.dispatcher.stopping:
            return  # The client resumes elsewhere.
        try:
            result = await run_waiter.answer(self.dispatcher, self.credential, wait.pending, failure)
            reply = {"result": results.dump(result, modern=False)}
        except MCPError as error:
            reply = {"error": _fields(error.error)}
        yield _frame({"id": wait.request, **reply}, f"{stream}/{_END}")


async def of_updates(polls: AsyncGenerator[list[str], None]) -> AsyncGenerator[bytes, None]:
    """A session's own stream. If it fails, the client opens another, and that request is told why."""
    yield _RETRY + b"\n"
    with suppress(Error):
        async with aclosing(polls):
            async for changed in polls:
                yield b"".join(_frame(_fields(subscriptions.updated(uri))) for uri in changed)


def _fields(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _frame(message: dict[str, Any], id: str | None = None) -> bytes:
    return sse_frame("message", {"jsonrpc": "2.0", **message}, id)

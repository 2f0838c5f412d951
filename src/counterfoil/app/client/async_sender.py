"""Makes calls for an application's event loop. What blocks is done on a few threads, and a wait takes none."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from counterfoil.app import registry
from counterfoil.app.client.known_agents import KnownAgents
from counterfoil.app.dispatch import Begin
from counterfoil.kernel.caller import Credential
from counterfoil.kernel.errors import Error, Invalid
from counterfoil.kernel.operation import AnyOperation, Effect
from counterfoil.kernel.progress import Event, Observer, guarded, unobserved
from counterfoil.kernel.threads import ThreadPool
from counterfoil.kernel.waiter import Waiter

T = TypeVar("T")

# Apart, so that a page that only reads is not queued behind a thousand runs that are being accepted.
_READS = ThreadPool("client-read", 4)
_WRITES = ThreadPool("client-write", 8)
_HANDOVER = ThreadPool("client-handover", 1)
_LIFECYCLE = ThreadPool("client-lifecycle")


class AsyncSender:
    def __init__(self, begin: Begin, agents: KnownAgents, *, drives: bool) -> None:
        """With `drives`, a call that waits for a run is what carries it on."""
        self._begin = begin
        self._agents = agents
        self._drives = drives
        self._operations: dict[str, AnyOperation] = {}
        self._beginning: set[Future[Any]] = set()
        self._unsent: deque[Callable[[], object]] = deque()
        self._closed = False

    async def send(
        self, credential: Credential, name: str, fields: Mapping[str, Any], observe: Observer, key: str | None
    ) -> Any:
        if (operation := self._operations.get(name)) is None:  # To find it imports its contract.
            operation = self._operations[name] = await asyncio.wrap_future(_READS.submit(partial(registry.find, name)))
        if self._closed:
            raise Invalid("client_closed", "This client has been closed.", "Make the call inside its `async with`.")
        reads = operation.effect is Effect.READ
        relay = None if observe is unobserved else _Relay(observe)
        waiter = Waiter(guarded(relay) if relay else unobserved)
        work = partial(copy_context().run, self._begin, credential, operation, self._agents.named(fields), waiter, key)
        begun = self._submit(_READS if reads else _WRITES, work)
        try:
            result = await asyncio.wrap_future(begun)
            return self._agents.typed(await asyncio.wrap_future(result) if isinstance(result, Future) else result)
        except asyncio.CancelledError:
            if relay:
                relay.wanted = False
            if reads or not self._drives:
                waiter.end()
            else:
                begun.add_done_callback(_log_failure)
            raise

    async def close(self, release: Callable[[], None]) -> None:
        """Refuse new calls, let those that are on threads finish, and then `release`, even if this is cancelled."""
        self._closed = True

        def finish() -> None:
            for begun in self._beginning.copy():
                with suppress(CancelledError):
                    begun.exception()
            release()

        await off_loop(finish)

    def _submit(self, pool: ThreadPool, work: Callable[[], Any]) -> Future[Any]:
        """A burst of calls is handed over at once, or the loop would compete with their threads to make the rest."""
        self._beginning.add(begun := Future[Any]())
        begun.add_done_callback(self._beginning.discard)
        self._unsent.append(partial(pool.fulfil, begun, work))
        asyncio.get_running_loop().call_soon(self._flush)
        return begun

    def _flush(self) -> None:
        batch = []
        with suppress(IndexError):
            while True:
                batch.append(self._unsent.popleft())
        if batch:
            _HANDOVER.submit(lambda: [fulfil() for fulfil in batch])


async def off_loop(work: Callable[[], T]) -> T:
    """Do something long on a thread of its own. It is done even if the caller is cancelled."""
    return await asyncio.shield(asyncio.wrap_future(_LIFECYCLE.submit(work)))


class _Relay:
    """Calls an observer on the loop, and in the context, of the call that it observes."""

    def __init__(self, observe: Observer) -> None:
        self.wanted = True
        self._observe = guarded(observe)
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()

    def __call__(self, event: Event) -> None:
        if self.wanted:
            self._loop.call_soon_threadsafe(self._tell, event, context=self._context)

    def _tell(self, event: Event) -> None:
        if self.wanted:
            self._observe(event)


def _log_failure(done: Future[Any]) -> None:
    if done.cancelled():
        return
    if error := done.exception():
        cause = error.code if isinstance(error, Error) else type(error).__name__
        logging.getLogger("counterfoil").warning("A call that nobody waits for any more failed: %s.", cause)
    elif isinstance(rest := done.result(), Future):
        rest.add_done_callback(_log_failure)

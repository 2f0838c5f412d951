"""The socket, the worker and uvicorn: started in that order, and stopped in the other."""

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Self

import uvicorn

from counterfoil.app.contract import Serve
from counterfoil.app.dispatch import begin
from counterfoil.app.services import Services
from counterfoil.kernel.errors import Unavailable
from counterfoil.kernel.progress import Notice, Observer
from counterfoil.surfaces.server.app import build
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher

GRACE_SECONDS = 5


class Server(uvicorn.Server):
    """Listens from `with`, answers from `run`, and stops when `should_exit` is set."""

    def __init__(self, services: Services, request: Serve, observe: Observer) -> None:
        self._services = services
        self._request = request
        self._observe = observe
        self._held = ExitStack()
        self._dispatcher = AsyncDispatcher(
            partial(begin, services),
            services.folder.settings,
            public_only=request.public_only,
            has_worker=not request.no_worker,
            watcher=None if request.public_only else lambda: services.runtime.watcher,
        )
        config = uvicorn.Config(
            build(self._dispatcher, services, request.host, observe),
            ws="none",
            lifespan="on",
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than clients and proxies keep a connection, so that they close first.
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        super().__init__(config)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._socket = stack.enter_context(_listen(self._request.host, self._request.port))
            address, port = self._socket.getsockname()[:2]
            self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
            if not self._request.public_only:
                with self._services.store.write():
                    pass  # A store that cannot be opened is found now, and not by the first caller.
                if not self._request.no_worker:
                    from counterfoil.workers.worker import working

                    stack.enter_context(working(self._services.runtime, self._services.chores))
            stack.enter_context(closing(self._dispatcher))
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([self._socket])
        self._observe(Notice(f"Serving {self._services.folder.root} at {self.url}"))
        for greeting in self._dispatcher.greetings:
            self._observe(Notice(greeting(self.url)))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._dispatcher.stop()
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn's own raises the signal again afterwards, which would kill the worker before it has stopped."""
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self.handle_exit))
            yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        message = f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', None) or error}."
        raise Unavailable("cannot_listen", message, "Choose another with --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

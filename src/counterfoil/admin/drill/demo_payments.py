"""The demo's refund service. It pays whenever it is asked, so a repeated call would show as a second refund."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any


@dataclass
class Payments:
    address: str = ""
    refunds: list[dict[str, Any]] = field(default_factory=list)
    after_paying: Callable[[], None] | None = None
    """Called between making a refund and answering for it."""


@contextmanager
def serving() -> Iterator[Payments]:
    payments = Payments()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            payments.refunds.append({**asked, "id": f"re_{len(payments.refunds) + 1}", "path": self.path})
            if payments.after_paying:
                payments.after_paying()
            self.do_GET()

        def do_GET(self) -> None:
            found = next((refund for refund in payments.refunds if refund["path"] == self.path), None)
            with suppress(OSError):  # The client may have been killed.
                self.send_response(200 if found else 404)
                self.end_headers()
                self.wfile.write(json.dumps(found).encode())

        def log_message(self, *_: object) -> None:
            pass

    with TCPServer(("127.0.0.1", 0), Handler) as server:
        payments.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield payments
        finally:
            server.shutdown()

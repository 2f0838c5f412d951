"""A Chat Completions provider that does as little as it can. It obeys "Call TOOL N times.", then answers.

To "Hold on." it never answers.
"""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from socketserver import StreamRequestHandler, ThreadingTCPServer

_ORDER = re.compile(rb"Call (\w+) (\d+) times")
_RESULT = re.compile(rb'"tool_call_id": ?"call_(\d+)"')

last_request: list[bytes] = []
held: list[object] = []


class _Handler(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self) -> None:
        while self.rfile.readline():
            headers = dict(line.lower().split(b":", 1) for line in iter(self.rfile.readline, b"\r\n"))
            last_request[:] = [body := self.rfile.read(int(headers[b"content-length"]))]
            if b"Hold on." in body:
                held.append(self)
                self.rfile.read()
                return
            reply = json.dumps(reply_to(body)).encode()
            head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(reply)
            self.wfile.write(head + reply)


def reply_to(body: bytes) -> dict[str, object]:
    order = _ORDER.search(body)
    assert order is not None
    last = _RESULT.search(body, max(0, body.rfind(b'"tool_call_id"')))
    done, wanted = int(last[1]) if last else 0, int(order[2])
    message: dict[str, object] = {"role": "assistant", "content": f"Called {done} times."}
    if done < wanted:
        function = {"name": order[1].decode(), "arguments": json.dumps({"number": done + 1})}
        message |= {
            "content": None,
            "tool_calls": [{"id": f"call_{done + 1}", "type": "function", "function": function}],
        }
    return {
        "id": f"chatcmpl-{done}",
        "object": "chat.completion",
        "created": 1,
        "model": "any",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if done < wanted else "stop"}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
    }


@contextmanager
def serving() -> Iterator[str]:
    with ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket.listen(4096)
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()

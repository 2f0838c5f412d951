"""The floor: `http.client`, and a raw SQLite commit, hashed and signed, before and after each model call."""

import hashlib
import json
import sqlite3
from collections.abc import Callable
from http.client import HTTPConnection
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agents import main, page_text


def reader(url: str, folder: Path) -> Callable[[str], str]:
    database = sqlite3.connect(folder / "floor.db", isolation_level=None)
    database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE steps (body, signature)")
    connection = HTTPConnection(url.split("/")[2])

    key, head = Ed25519PrivateKey.generate(), hashlib.sha256()

    def commit(message: object) -> None:
        head.update(body := json.dumps(message).encode())
        database.execute("INSERT INTO steps VALUES (?, ?)", [body, key.sign(head.digest())])

    def ask(prompt: str) -> str:
        messages = [{"role": "user", "content": prompt}]
        while True:
            commit(messages[-1])
            connection.request(
                "POST", "/v1/chat/completions", json.dumps({"model": "any", "messages": messages}).encode()
            )
            message = json.load(connection.getresponse())["choices"][0]["message"]
            commit(message)
            if not message.get("tool_calls"):
                return message["content"]
            (call,) = message["tool_calls"]
            text = page_text(**json.loads(call["function"]["arguments"]))
            messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": text}]

    return ask


if __name__ == "__main__":
    main(reader)

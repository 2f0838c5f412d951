"""A call waits on the event loop: it holds no thread, and cancelling it closes its connection."""

import asyncio
import json
import resource
import socket
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from counterfoil.models import credentials
from counterfoil.net.streams import raise_open_file_limit
from tests.models.conversation import Conversation
from tests.support.shell import isolate


@asynccontextmanager
async def holding():
    """A server on this loop, and a queue of each request's last message with the streams that it came on."""
    requests, writers = asyncio.Queue(), []

    async def receive(reader, writer):
        writers.append(writer)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
        requests.put_nowait((json.loads(body)["messages"][-1]["content"], reader, writer))

    async with await asyncio.start_server(receive, "127.0.0.1", 0, backlog=1000) as server:
        try:
            yield server.sockets[0].getsockname()[1], requests
        finally:
            for writer in writers:
                writer.close()


async def echo_all_at_once(count, host, **settings):
    """Answer nothing until every call has arrived. Returns the threads that began meanwhile and are still there."""
    before = set(threading.enumerate())
    async with holding() as (port, requests):
        talks = [Conversation.at(f"http://{host}:{port}/v1", "openai-chat", **settings) for _ in range(count)]
        calls = asyncio.gather(*(talk.user(str(n)).asking() for n, talk in enumerate(talks)))
        held = [await requests.get() for _ in talks]
        threads = set(threading.enumerate()) - before
        for text, _, writer in held:
            reply = json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})
            writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + reply.encode())
            writer.close()
        assert [reply.said.text for reply in await calls] == [str(n) for n in range(count)]
    return threads


def test_more_calls_than_the_soft_limit_on_files_wait_at_once_and_each_gets_its_own_reply():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    raise_open_file_limit.cache_clear()
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(list(Path("/dev/fd").iterdir())) + 200, limits[1]))
    try:
        assert asyncio.run(echo_all_at_once(300, "127.0.0.1")) == set()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_calls_share_one_look_up_of_a_name_and_the_loop_carries_on_meanwhile(monkeypatch):
    resolve, answer, asked = socket.getaddrinfo, threading.Event(), []

    def slow(host, port, family, kind, protocol=0, flags=0):
        if not flags & socket.AI_NUMERICHOST:
            asked.append(host)
            assert answer.wait(10)
        return resolve(host, port, socket.AF_INET, kind, protocol, flags)

    async def main():
        await echo_all_at_once(1, "127.0.0.1")  # Imports are over.
        monkeypatch.setattr(socket, "getaddrinfo", slow)
        calls = asyncio.create_task(echo_all_at_once(20, "localhost"))
        while not asked:
            await asyncio.sleep(0)
        answer.set()
        await calls

    asyncio.run(main())
    assert asked == ["localhost"]


def test_signed_calls_share_one_thread(monkeypatch):
    isolate(monkeypatch)
    monkeypatch.setattr(credentials, "_signers", {})
    monkeypatch.setattr(credentials, "_signing_threads", {})
    for name, value in {"ACCESS_KEY_ID": "AKID", "SECRET_ACCESS_KEY": "made-up", "REGION": "eu-west-1"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert len(asyncio.run(echo_all_at_once(20, "127.0.0.1", provider="bedrock"))) == 1


def test_cancelling_a_call_closes_its_connection():
    async def main():
        async with holding() as (port, requests):
            call = asyncio.create_task(Conversation.at(f"http://127.0.0.1:{port}/v1", "openai-chat").asking())
            _, reader, _ = await requests.get()
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call
            assert (await reader.read(), requests.empty()) == (b"", True)

    asyncio.run(main())


def test_each_loop_has_its_own_connections(provider):
    talk = Conversation.at(provider.url, "openai-chat")
    talk.ask()
    asyncio.run(talk.asking())
    talk.ask()
    first, second, third = (request.client_port for request in provider.requests)
    assert first == third != second

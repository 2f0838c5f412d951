"""The stdio transport.

The SDK's own reads a line of any length, waits for ever on a malformed reply, misses a death while a child holds the
pipe, and leaves a server's children running when the server itself exits.
"""

import asyncio
import json
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, ObjectSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from counterfoil.kernel import jsontext
from counterfoil.tools.mcp.config import Program
from counterfoil.tools.mcp.transport_state import MAX_MESSAGE_BYTES, TOO_LARGE, Link

GRACE_SECONDS = 2.0
"""How long a server has to exit once its input is closed, and again after SIGTERM."""

_POLL_SECONDS = 0.01
_WATCH_SECONDS = 0.25
_STDERR_BYTES = 2_000
_BROKEN = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


@asynccontextmanager
async def stdio_transport(program: Program, state: Link) -> AsyncIterator[Any]:
    env = get_default_environment() | program.env
    try:
        process = await anyio.open_process(program.command_line, env=env, cwd=program.cwd, start_new_session=True)
    except (OSError, ValueError) as error:
        state.problem = f"could not be started ({getattr(error, 'strerror', 'its command is not valid')})"
        raise
    assert process.stdin and process.stdout and process.stderr  # noqa: PT018
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, collect = anyio.create_memory_object_stream[SessionMessage]()
    closing = asyncio.Event()
    async with process, deliver, incoming, outgoing, collect, anyio.create_task_group() as tasks:
        tasks.start_soon(_read, process, process.stdout, deliver, state, closing)
        tasks.start_soon(_write, collect, process.stdin)
        tasks.start_soon(_keep_tail, process.stderr, state)
        tasks.start_soon(_watch, process)
        try:
            yield incoming, outgoing
        finally:
            closing.set()
            with anyio.CancelScope(shield=True):
                outgoing.close()  # The writer sends what it has, such as a cancellation, and closes the input.
                await _stop(process)
            tasks.cancel_scope.cancel()


async def _read(
    process: Process,
    stdout: ByteReceiveStream,
    deliver: ObjectSendStream[SessionMessage | Exception],
    state: Link,
    closing: asyncio.Event,
) -> None:
    lines = BufferedByteReceiveStream(stdout)
    async with deliver:
        try:
            while True:
                if message := _parse(await lines.receive_until(b"\n", MAX_MESSAGE_BYTES)):
                    await deliver.send(message)
        except anyio.DelimiterNotFound:
            state.problem = TOO_LARGE
        except ValueError:
            state.problem = "sent a malformed message"
        except (anyio.IncompleteRead, *_BROKEN):
            if not closing.is_set():  # An exit that we asked for is the cause of nothing.
                exited = await _exits(process, _WATCH_SECONDS)
                state.problem = f"exited with status {process.returncode}" if exited else "closed its output"
        state.ended.set()


def _parse(line: bytes) -> SessionMessage | None:
    """A malformed reply fails its own request. Raises `ValueError` if there is no telling which that is."""
    if b'"jsonrpc"' not in line or not line.lstrip().startswith(b"{"):
        return None  # Many servers print a banner or a log line where only messages belong.
    try:
        value = jsontext.decode(line, max_depth=2 * jsontext.MAX_DEPTH)
        return SessionMessage(jsonrpc_message_adapter.validate_python(value, by_name=False))
    except ValueError:
        with suppress(RecursionError):
            if "method" not in (loose := json.loads(line.decode("utf-8", "replace"))) and "id" in loose:
                error = ErrorData(code=PARSE_ERROR, message="")
                return SessionMessage(JSONRPCError(jsonrpc="2.0", id=loose["id"], error=error))
        raise


async def _write(collect: ObjectReceiveStream[SessionMessage], stdin: ByteSendStream) -> None:
    with suppress(*_BROKEN):
        async with collect, stdin:
            async for item in collect:
                await stdin.send(jsontext.encode(item.message.model_dump(by_alias=True, exclude_unset=True)) + b"\n")


async def _keep_tail(stderr: ByteReceiveStream, state: Link) -> None:
    with suppress(*_BROKEN):
        async for chunk in stderr:
            state.stderr = (state.stderr + chunk)[-_STDERR_BYTES:]


async def _watch(process: Process) -> None:
    """Once the server is dead its children go too, which closes the pipes that they inherited."""
    while process.returncode is None:
        await asyncio.sleep(_WATCH_SECONDS)
    _signal(process, signal.SIGKILL)


async def _stop(process: Process) -> None:
    if not await _exits(process, GRACE_SECONDS):
        _signal(process, signal.SIGTERM)
        await _exits(process, GRACE_SECONDS)
    _signal(process, signal.SIGKILL)
    await _exits(process, GRACE_SECONDS)


async def _exits(process: Process, seconds: float) -> bool:
    with anyio.move_on_after(seconds):
        while process.returncode is None:  # `wait` would also wait for every child to let go of the pipes.
            await asyncio.sleep(_POLL_SECONDS)
    return process.returncode is not None


def _signal(process: Process, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)

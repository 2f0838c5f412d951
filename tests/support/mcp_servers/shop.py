"""A well-behaved server, written with the SDK. With the argument `http`, it prints a loopback port and serves there."""

import socket
import sys
from pathlib import Path
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer, Resolve, Sample
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CreateMessageResult, SamplingMessage, TextContent, ToolAnnotations

shop = MCPServer("shop", log_level="CRITICAL")


@shop.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
def greet(name: str) -> str:
    """Greet a customer."""
    return f"Hello, {name}"


@shop.tool(annotations=ToolAnnotations(idempotent_hint=True))
def refund(ctx: Context, order: str, note: str | None = "none given") -> dict[str, str | None]:
    if order == "missing":
        raise ToolError("There is no such order.")
    key = ctx.request_context.meta["counterfoil/idempotencyKey"]
    return {"order": order, "note": note, "key": key, "revision": ctx.protocol_version}


@shop.tool()
def photo() -> Image:
    return Image(data=b"x" * 3000, format="png")


@shop.tool()
def screenshot(path: str) -> list[str | Image]:
    return ["The screen:", Image(path)]


@shop.tool()
async def wait(marker: str) -> str:
    Path(marker).write_text("waiting")
    try:
        await anyio.sleep_forever()
    finally:
        Path(marker).write_text("cancelled")


def ask_for_summary(text: str) -> Sample:
    message = SamplingMessage(role="user", content=TextContent(text=text))
    return Sample([message], max_tokens=50, system_prompt="Summarise.")


@shop.tool(structured_output=False)
def summarise(text: str, summary: Annotated[CreateMessageResult, Resolve(ask_for_summary)]) -> str:
    return f"{text}: {summary.content.text}"


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(shop.streamable_http_app(), log_level="critical")).run([listener])
else:
    shop.run()

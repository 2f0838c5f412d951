"""The state of an MCP transport, with the details of a failure that the SDK's errors leave out."""

import asyncio
from dataclasses import dataclass, field

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
TOO_LARGE = f"sent a message of more than {MAX_MESSAGE_BYTES:,} bytes"


@dataclass
class Link:
    problem: str | None = None
    """The latest thing to go wrong. It completes the sentence "The server …", and quotes no configuration."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the connection is lost, or to close it."""
    stderr: bytes = b""
    """The end of what a program wrote there. It may hold anything, so it is never part of an error."""

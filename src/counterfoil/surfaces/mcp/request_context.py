"""What the transport and the revision add to a request."""

from dataclasses import dataclass
from typing import Any

from mcp.server import ServerRequestContext
from mcp_types import LoggingLevel
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.contract import Record
from counterfoil.surfaces.mcp.results import Pending
from counterfoil.surfaces.mcp.sessions import Session

EARLIER_REVISION = "2025-11-25"

Context = ServerRequestContext[Any, Any]


class Asked(Record):
    """A request that waits for a run, and what its client wants to hear meanwhile."""

    request: int | str
    progress_token: int | str | None
    level: LoggingLevel | None
    pending: Pending


@dataclass
class Exchange:
    credential: Credential
    session: Session | None
    key: str | None = None
    resumable: bool = False
    """Whether the transport can itself wait for a run, on a stream that a client may resume."""
    left: Asked | None = None
    """The wait that was left to it. The handler's own result is then a placeholder."""


def is_modern(ctx: Context) -> bool:
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS

"""The per-request state of the MCP server: credential, session, protocol revision and deferred wait."""

from dataclasses import dataclass
from typing import Any

from mcp.server import ServerRequestContext
from mcp_types import LoggingLevel
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.contract import Record
from counterfoil.surfaces.mcp.results import PendingRun
from counterfoil.surfaces.mcp.sessions import Session

EARLIER_REVISION = "2025-11-25"

Context = ServerRequestContext[Any, Any]


class RunWait(Record):
    """A request that waits for a run, and the notifications that its client asked for."""

    request: int | str
    progress_token: int | str | None
    level: LoggingLevel | None
    pending: PendingRun
    ask_in: str | None = None
    """The session whose client is to be asked the run's questions."""


@dataclass
class Exchange:
    credential: Credential
    session: Session | None
    key: str | None = None
    resumable: bool = False
    """Whether the transport can itself wait for a run, on a stream that a client may resume."""
    deferred: RunWait | None = None
    """The wait that was deferred to the transport. The handler's own result is then a placeholder."""


def is_modern(ctx: Context) -> bool:
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS

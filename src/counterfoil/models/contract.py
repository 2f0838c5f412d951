"""Model requests and replies, in a form that is the same for every provider."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from counterfoil.kernel.contract import Record, Sparse
from counterfoil.project.model_settings import ModelSettings

Glue: TypeAlias = tuple[str, ...]
"""The protocol's own syntax around n pieces of content: n + 1 strings. It never holds anyone's text."""

StopReason: TypeAlias = Literal["end", "tool_calls", "length", "refusal", "malformed_call"]
"""`malformed_call`: the model tried to call a tool, and wrote something that is no call."""

# The codes of the failures that a run mends by itself.
TOO_LONG = "context_too_long"
THINKING_REJECTED = "thinking_rejected"
REPLY_UNRECORDED = "reply_unrecorded"


class Usage(Record):
    input: int = 0
    """Every input token, cached or not."""
    output: int = 0
    """Every output token, thinking included."""
    cache_read: Sparse[int] = 0
    cache_write: Sparse[int] = 0


@dataclass(frozen=True)
class OfferedTool:
    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class ProposedCall:
    id: str
    """Unique within the conversation, and matching `[A-Za-z0-9_-]{1,64}`."""
    name: str
    arguments: str
    """JSON text, which nobody has checked yet."""
    problem: str | None = None
    """Why the call must not run, when the wire already shows it: broken arguments, or a reply cut short."""


@dataclass(frozen=True)
class AssistantMessage:
    """An assistant message, without what only its own API understands."""

    text: str
    calls: tuple[ProposedCall, ...] = ()


@dataclass(frozen=True)
class Reply:
    said: AssistantMessage
    fragment: bytes
    """The message as later requests must carry it, thinking blocks unchanged."""
    stop: StopReason
    usage: Usage | None
    """`None` when the provider reported none."""
    response_id: str | None = None
    request_id: str | None = None


@dataclass(frozen=True)
class Failure:
    kind: Literal["refused", "transient", "lost"]
    """`refused`: asking again will not help. `transient`: no reply was made, and a later attempt may work.
    `lost`: the request may have been served, and billed, but its reply did not arrive whole."""
    code: str
    message: str
    hint: str | None = None
    status: int | None = None
    retry_after: timedelta | None = None
    request_id: str | None = None


class Slot(NamedTuple):
    """The place of one part in a message that has attachments."""

    number: int
    media_type: str | None = None
    """`None` for text."""


class Layout(NamedTuple):
    glue: Glue
    order: tuple[int, ...]
    """The numbers of the slots, as they come between the glue."""


class WireFormat(Protocol):
    """One API's request format. A request is `head + b",".join(messages) + tail`.

    A message is glue around content. The content of a user message or of a tool result is a JSON string
    literal, so it is stored once and spliced in as it is.
    """

    def envelope(
        self, settings: ModelSettings, system: str, tools: Sequence[OfferedTool], output_schema: dict[str, Any] | None
    ) -> tuple[bytes, bytes]:
        """The head and the tail."""

    def user(self, *, after_results: bool = False) -> Glue:
        """The glue around one piece of user text. `after_results`: the message before it holds tool results."""

    def results(self, calls: Sequence[tuple[str, bool]]) -> Glue:
        """The glue around the results of one reply's calls, each given as its id and whether it is an error."""

    def user_with(self, content: Sequence[Slot], *, after_results: bool = False) -> Layout:
        """As `user`, for a text and the attachments that follow it."""

    def results_with(self, calls: Sequence[tuple[str, bool]], contents: Sequence[Sequence[Slot]]) -> Layout:
        """As `results`, where each is a text and any attachments that follow it."""

    def read(self, fragment: bytes) -> AssistantMessage:
        """What a stored assistant fragment says."""

    def write(self, said: AssistantMessage) -> bytes:
        """An assistant fragment in this format, for a thread that began on another API or model."""

    def unbound(self, fragment: bytes) -> bytes:
        """The fragment as it can still be sent once anything before it has changed. Often the same bytes."""

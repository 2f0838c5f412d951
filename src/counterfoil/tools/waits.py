"""The built-in tools with which an agent waits: for its owner's answer, and for time to pass."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from counterfoil.kernel.clock import format_duration, parse_duration
from counterfoil.tools.interface import Tool, ToolContext, ToolError
from counterfoil.tools.spec import ToolSpec


@dataclass(frozen=True)
class Ask:
    """Returned in place of a result, which is then the owner's answer."""

    text: str
    choices: tuple[str, ...]
    ttl: timedelta
    state: Any = None
    """A JSON value. With one, the answer is not the result: the tool is called again, with both, to carry on."""


@dataclass(frozen=True)
class Sleep:
    duration: timedelta


def _ask(ctx: ToolContext) -> Ask:
    return Ask(ctx.arguments["text"], tuple(ctx.arguments.get("choices", ())), ctx.timeout)


def _sleep(ctx: ToolContext) -> Sleep:
    try:
        duration = parse_duration(ctx.arguments["duration"])
    except ValueError as error:
        raise ToolError(f"That is not a duration: {error}.") from None
    if duration > ctx.timeout:
        raise ToolError(f"The longest sleep is {format_duration(ctx.timeout)}.")
    return Sleep(duration)


def _spec(name: str, description: str, timeout: timedelta, **properties: dict[str, Any]) -> ToolSpec:
    """The first property is required. The time-out, which a project may change, is the longest wait."""
    schema = {"type": "object", "properties": properties, "required": [*properties][:1], "additionalProperties": False}
    return ToolSpec(
        name=name, kind="builtin", description=description, input_schema=schema, effect="read", timeout=timeout
    )


_CHOICE = {"type": "string", "pattern": r"\S", "maxLength": 200}
ASK = _spec(
    "questions.ask",
    "Ask the user a question, and wait for the answer. It approves nothing.",
    timedelta(hours=24),
    text={"type": "string", "pattern": r"\S", "maxLength": 4000},
    choices={"type": "array", "items": _CHOICE, "maxItems": 50, "description": "If only these answers will do."},
)
SLEEP = _spec(
    "timers.sleep",
    "Wait for a time, and then carry on.",
    timedelta(days=366),
    duration={"type": "string", "description": "A number and a unit, such as 90s, 15m, 2h or 30d."},
)
WAITING_TOOLS = {spec.name: Tool(spec=spec, invoke=invoke) for spec, invoke in ((ASK, _ask), (SLEEP, _sleep))}

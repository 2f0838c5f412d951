"""Reads a hooks file. What would quietly switch a hook off is an error, and no error quotes a command."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeAlias, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from counterfoil.kernel import jsontext
from counterfoil.kernel.contract import Record, problems
from counterfoil.kernel.digests import json_digest
from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.text import decode_text

Event: TypeAlias = Literal["PreToolUse", "PostToolUse"]

DEFAULT_TIMEOUT_SECONDS = 60

_LIST_OF_NAMES = re.compile(r"[A-Za-z0-9_ ,|-]+")


@dataclass(frozen=True)
class Hook:
    event: Event
    matcher: re.Pattern[str] = field(repr=False)
    command: str = field(repr=False)
    args: tuple[str, ...] | None = field(repr=False)
    """With these, `command` is a program, and no shell is used."""
    timeout: float
    digest: str


def _pattern(matcher: object) -> re.Pattern[str]:
    if matcher in (None, "", "*"):
        return re.compile("")
    if not isinstance(matcher, str):
        raise ValueError("it must be text")
    if _LIST_OF_NAMES.fullmatch(matcher):
        return re.compile("^(" + "|".join(name.strip() for name in re.split("[|,]", matcher)) + ")$")
    try:
        return re.compile(matcher)
    except (re.error, OverflowError):
        raise ValueError("it is neither a list of names nor a regular expression") from None


class _Handler(BaseModel):
    model_config = ConfigDict(defer_build=True)

    type: Literal["command"]
    command: Annotated[str, Field(pattern=r"\S")]
    args: tuple[str, ...] | None = None
    timeout: Annotated[float, Field(gt=0)] = DEFAULT_TIMEOUT_SECONDS
    condition: Annotated[object, Field(alias="if")] = None


class _Group(Record):
    matcher: Annotated[re.Pattern[str], BeforeValidator(_pattern)] = re.compile("")
    hooks: list[_Handler]
    description: str = ""


class _Events(BaseModel):
    """Other events are Claude Code's own, and are left alone."""

    model_config = ConfigDict(defer_build=True)

    PreToolUse: list[_Group] = []
    PostToolUse: list[_Group] = []


@lru_cache(maxsize=32)
def parse_hooks(data: bytes, name: str) -> tuple[str, tuple[Hook, ...]]:
    """The file's digest, which its encoding and layout do not change, and its hooks in the order written."""
    try:
        document = jsontext.decode(decode_text(data, name))
    except jsontext.BadJson as error:
        raise _invalid(name, f"it is not valid JSON: {error}") from None
    if not isinstance(document, dict) or not isinstance(document.get("hooks"), dict):
        raise _invalid(name, 'it has no "hooks" object')
    _refuse_misspelt_events(name, document["hooks"])
    try:
        events = _Events.model_validate(document["hooks"])
    except ValidationError as error:
        raise _invalid(name, problems(error)) from None
    hooks = [
        _hook(name, event, group, handler)
        for event in get_args(Event)
        for group in getattr(events, event)
        for handler in group.hooks
    ]
    return json_digest(document), () if document.get("disableAllHooks") is True else tuple(hooks)


def _hook(name: str, event: Event, group: _Group, handler: _Handler) -> Hook:
    if handler.condition is not None:
        raise _invalid(name, f'a {event} hook has an "if" condition, which its command must check instead')
    identity = json_digest([event, handler.command, handler.args, float(handler.timeout)])
    return Hook(event, group.matcher, handler.command, handler.args, handler.timeout, identity)


def _refuse_misspelt_events(name: str, events: dict[str, Any]) -> None:
    from difflib import get_close_matches

    known = {event.lower(): event for event in get_args(Event)}
    for written in sorted(events.keys() - known.values()):
        if near := get_close_matches(written.lower(), known, n=1, cutoff=0.85):
            raise _invalid(name, f"{written} is not an event, though {known[near[0]]} is")


def _invalid(name: str, problem: str) -> Invalid:
    hint = "Correct it: docs/hooks.md shows the format."
    return Invalid("invalid_hooks", f"The hooks file {name} cannot be used: {problem}.", hint)

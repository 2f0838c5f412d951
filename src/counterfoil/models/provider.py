"""The record of what sets one provider apart from the others that speak the same wire format."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

from counterfoil.kernel.errors import Invalid
from counterfoil.models.attachments import ANTHROPIC_LIMITS, IMAGES, AttachmentLimits
from counterfoil.models.families import is_claude
from counterfoil.project.model_settings import Api, ModelSettings

Json: TypeAlias = dict[str, Any]
Headers: TypeAlias = dict[str, str]
Get: TypeAlias = Callable[[str], Awaitable[Json | None]]


class Outgoing(NamedTuple):
    """A request as it is about to be sent. One with no body is a GET."""

    url: str
    headers: Mapping[str, str]
    body: bytes | None


class Signer(Protocol):
    """A cloud's own credentials, which its library finds and refreshes. Only one thread uses it, and it may block."""

    def sign(self, settings: ModelSettings, request: Outgoing) -> Headers:
        """The headers that authenticate `request`."""


class Cloud(NamedTuple):
    signer: Callable[[], Signer]
    module: str
    """What the signer imports. The extra that installs it has the provider's name."""
    hint: str
    """How a person signs in."""


class NoCredentials(Exception):
    """A cloud's library found nothing to sign in with."""


def default_key_headers(api: Api, key: str) -> Headers:
    return {"x-api-key": key} if api == "anthropic" else bearer(key)


def bearer(token: str) -> Headers:
    return {"authorization": f"Bearer {token}"}


def limits_of_its_api(settings: ModelSettings) -> AttachmentLimits:
    return ANTHROPIC_LIMITS if settings.api == "anthropic" or is_claude(settings.model) else AttachmentLimits()


def no_pdf_in_chat(settings: ModelSettings) -> AttachmentLimits:
    """For a provider whose Chat Completions has no `file` part."""
    limits = limits_of_its_api(settings)
    return replace(limits, media_types=IMAGES) if settings.api == "openai-chat" else limits


@dataclass(frozen=True, kw_only=True)
class Provider:
    """The defaults describe a server that follows its wire format to the letter."""

    name: str

    # Where it is.
    api: Callable[[str], Api] = lambda model: "openai-chat"
    """The wire format that `--model PROVIDER:NAME` uses for a model."""
    origin: str | None = None
    """A pattern for the scheme, host and port of its own addresses."""
    base_url: Callable[[ModelSettings], str]
    """The whole base URL, from as much of it as the settings give."""
    url_variable: str | None = None
    """The variable that gives `--model PROVIDER:NAME` another address."""
    endpoint: Callable[[ModelSettings, str], str | None] = lambda settings, base_url: None
    """Where requests go, if not where the wire format says."""

    # Who is asking.
    key_variable: str | None = None
    key_headers: Callable[[Api, str], Headers] = default_key_headers
    cloud: Cloud | None = None
    """What signs a request when there is no key."""

    # What it takes.
    anthropic_version: str | None = "2023-06-01"
    """For the header of that name. `None` sends no header."""
    limit_field: str = "max_tokens"
    """Chat Completions has two names for the limit on output. Servers refuse, or ignore, the one they do not use."""
    amend: Callable[[ModelSettings, Json], Json] = lambda settings, fields: fields
    """Changes the top-level fields of a request."""
    enforces_schema: Callable[[ModelSettings, bool], bool] = lambda settings, with_tools: True
    """Whether it may be asked to enforce an output schema."""
    refused_keywords: frozenset[str] = frozenset()
    """JSON Schema keywords that are left out of a tool's parameters."""
    call_id: Callable[[str], str] = lambda given: given
    """A call's id in the form that it takes. An id that is already in that form stays as it is."""
    adopt: Callable[[ModelSettings, Json], Json] = lambda settings, message: message
    """Adds what it requires of a Chat Completions message that another model wrote."""
    strict_turns: bool = False
    """Whether it refuses an empty assistant message, and a user's message straight after a tool's result."""
    attachments: Callable[[ModelSettings], AttachmentLimits] = limits_of_its_api
    pdf_part: Callable[[str], Json] | None = None
    """A PDF in Chat Completions, given its data URL, if that is not a `file` part."""

    # What it gives.
    cut_prompt: Callable[[ModelSettings, bytes, int, Get], Awaitable[bool]] | None = None
    """Whether it silently dropped part of a request, given the body, the tokens that it read, and a way to GET."""
    priced_as: str | None = None
    """Its id in genai-prices."""

    def owns(self, url: str) -> bool:
        return self.origin is not None and re.match(rf"({self.origin})(:443)?([/?]|$)", url) is not None


def hosted_at(url: str) -> Callable[[ModelSettings], str]:
    return lambda settings: settings.base_url or url


def from_environment(settings: ModelSettings, what: str, *variables: str) -> str:
    """The first of `variables` that is set. A cloud's address cannot be made without it."""
    if found := next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None):
        return found
    message = f"The model {settings.model} needs {what}, and {variables[0]} is not set."
    raise Invalid("missing_variable", message, f"Set {variables[0]}, or give base_url in the model's table.")

"""The `[models.NAME]` tables of counterfoil.toml."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from counterfoil.kernel.clock import Duration
from counterfoil.kernel.contract import Record, Sparse
from counterfoil.kernel.jsontext import encode
from counterfoil.project.field_types import Count, HttpUrl, Money, Variable

Api: TypeAlias = Literal["openai-chat", "openai-responses", "anthropic", "scripted"]


class Rates(Record):
    """Per million tokens."""

    input: Money
    """Of input."""
    output: Money
    """Of output, thinking included."""
    cache_read: Money | None = None
    """Of input that is read from the provider's cache."""
    cache_write: Money | None = None
    """Of input that is written to it."""


class PriceTier(Rates):
    """Other rates, for every token of a long request and of its reply."""

    above: Count
    """The request has more input tokens than this."""


class Price(Rates):
    """Per million tokens, in whatever currency the budgets use. Cached input costs `input` unless priced."""

    tiers: Sparse[tuple[PriceTier, ...]] = ()
    """For a provider that charges more for long requests."""

    def at(self, input_tokens: int) -> Rates:
        reached = (tier for tier in self.tiers if input_tokens > tier.above)
        return max(reached, key=lambda tier: tier.above, default=None) or self


class ModelSettings(Record):
    """A model that agents and `--model` can name."""

    api: Api
    """The provider's wire format."""
    model: str = ""
    """The provider's name for the model. Every API but `scripted` needs it."""
    provider: Sparse[str | None] = None
    """`openai`, `anthropic`, `azure`, `bedrock`, `vertex`, `gemini`, `openrouter`, `groq`, `deepseek`, `mistral`,
    `ollama` or `generic`. It gives the address, the credentials and the quirks. By default, told from `base_url`."""
    base_url: HttpUrl | None = None
    """By default, the hosted API. Redirects are not followed. `HTTPS_PROXY`, `NO_PROXY` and `SSL_CERT_FILE` apply.
    A proxy must be an `http://` or `https://` one."""
    api_key_env: Variable | None = None
    """The variable that holds the key, which is never stored. The default is the provider's usual variable. A server
    that is not a known provider's gets a key only if this names one."""
    headers: Sparse[dict[str, str]] = Field(default_factory=dict, repr=False)
    """More HTTP headers. `${VAR}` stands for a variable. Values are never stored: each request reads them from here."""
    stream: bool = True
    """Whether the reply is received as it is made."""
    on_unknown: Literal["resend", "hold"] = "resend"
    """What follows a lost reply: ask again, or wait for a person."""
    price: Price | None = None
    """By default, a hosted model's published price in US dollars. A cost limit needs one."""
    context_window: Annotated[int, Field(ge=1_024, le=10**9)] | None = None
    """In tokens. A history is kept short enough to fit it. By default, a hosted model's published one."""
    accepts: Annotated[tuple[Literal["image", "pdf"], ...] | None, Field(exclude_if=lambda kinds: kinds is None)] = None
    """The attachments that it reads, or `[]` for none. By default, told from the provider and the model's name."""
    max_output_tokens: Count | None = None
    """For `anthropic`, with no token or cost limit, 8,192 plus the thinking budget, or plus 16,384 if it thinks."""
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    """OpenAI APIs only."""
    thinking: Count | Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    """An effort, or for `anthropic` a budget of 1,024 tokens or more. Only OpenAI APIs take `minimal`."""
    cache: bool = True
    """Whether Anthropic's prompt-cache marks are sent. OpenAI caches without marks."""
    background: bool = False
    """`openai-responses` only. The provider stores each reply, so it can be fetched after a crash."""
    timeout: Duration = timedelta(minutes=10)
    """The longest that one attempt may take."""
    max_attempts: Annotated[int, Field(ge=1, le=100)] = 4
    """At one model call."""
    options: dict[str, Any] = Field(default_factory=dict)
    """More top-level fields for the request, such as `{ seed = 1 }`. They cannot replace what Counterfoil sets."""
    script: str | list[dict[str, Any] | str] | None = None
    """The scripted model's replies, or the name of a JSON file that lists them. Pinning reads the file."""

    @model_validator(mode="after")
    def _fits_its_api(self) -> Self:
        if self.api != "scripted" and not self.model:
            raise ValueError("it needs a model, which is the name that the provider uses")
        if self.background and self.api != "openai-responses":
            raise ValueError('background needs api = "openai-responses"')
        if self.script is not None and self.api != "scripted":
            raise ValueError('script needs api = "scripted"')
        if self.api == "anthropic":
            self._fits_anthropic()
        elif self.api != "scripted" and isinstance(self.thinking, int):
            raise ValueError(f'{self.api} takes no token budget for thinking; give an effort, such as "medium"')
        return self

    @model_validator(mode="after")
    def _headers_can_be_sent(self) -> Self:
        for name in self.headers:
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise ValueError("a header's name has only letters, digits and marks such as -")
            if name.lower() in ("host", "content-length", "transfer-encoding", "connection"):
                raise ValueError(f"headers may not set {name}, which the connection decides")
        return self

    def _fits_anthropic(self) -> None:
        if self.temperature is not None:
            raise ValueError("anthropic takes no temperature; for a server that does, put it in options")
        if self.thinking == "minimal":
            raise ValueError('anthropic has no "minimal" effort for thinking; its least is "low"')
        if isinstance(self.thinking, int) and not 1024 <= self.thinking < (self.max_output_tokens or 10**13):
            raise ValueError("a budget for thinking must be at least 1024, and less than max_output_tokens")

    @model_validator(mode="after")
    def _options_only_add(self) -> Self:
        ours = {"model", "messages", "input", "system", "instructions", "tools", "functions", "response_format", "n"}
        ours |= {"stream", "stream_options", "background", "previous_response_id", "conversation"}
        if self.api == "openai-responses":
            ours.add("store")
        if self.api == "anthropic" or self.max_output_tokens is not None:
            ours |= {"max_tokens", "max_completion_tokens", "max_output_tokens"}
        if self.temperature is not None:
            ours.add("temperature")
        if self.thinking is not None:
            ours.add("reasoning_effort")
        if clash := ours & self.options.keys():
            raise ValueError(f"options may not set {min(clash)}, which the run or another setting decides")
        try:
            encode(self.options)
        except (TypeError, ValueError):
            raise ValueError("options must be JSON values, so put a date or a time in quotes") from None
        return self

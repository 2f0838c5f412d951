"""The `[models.NAME]` tables of counterfoil.toml."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from counterfoil.kernel.clock import Duration
from counterfoil.kernel.contract import Record
from counterfoil.kernel.jsontext import encode
from counterfoil.project.field_types import Count, HttpUrl, Money, Variable

Api: TypeAlias = Literal["openai-chat", "openai-responses", "anthropic", "scripted"]


class Price(Record):
    """Per million tokens, in whatever currency the budgets use. Cached input costs `input` unless priced."""

    input: Money
    """Of input."""
    output: Money
    """Of output, thinking included."""
    cache_read: Money | None = None
    """Of input that is read from the provider's cache."""
    cache_write: Money | None = None
    """Of input that is written to it."""


class ModelSettings(Record):
    """A model that agents and `--model` can name."""

    api: Api
    """The provider's wire format."""
    model: str = ""
    """The provider's name for the model. Every API but `scripted` needs it."""
    base_url: HttpUrl | None = None
    """By default, the hosted API. Redirects are not followed. `HTTPS_PROXY`, `NO_PROXY` and `SSL_CERT_FILE` apply.
    A proxy must be an `http://` one."""
    api_key_env: Variable | None = None
    """The variable that holds the key, which is never stored. At OpenAI's or Anthropic's own address the default is
    that provider's usual variable. Any other address gets a key only if this names one."""
    stream: bool = True
    """Whether the reply is received as it is made."""
    on_unknown: Literal["resend", "hold"] = "resend"
    """What follows a lost reply: ask again, or wait for a person."""
    price: Price | None = None
    """A cost limit needs it."""
    context_window: Count | None = None
    """In tokens. A history is kept short enough to fit it."""
    max_output_tokens: Count | None = None
    """For `anthropic`, with no token or cost limit, 8,192 plus the thinking budget, or plus 16,384 with an effort."""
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

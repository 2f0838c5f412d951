"""The capabilities of model families, such as thinking and output schemas, as far as a model's name tells."""

import re

from counterfoil.project.model_settings import ModelSettings

CLOUD_ANTHROPIC_VERSION = "2026-10-21"
"""The API version that Anthropic's clients send to Azure, Bedrock and Vertex AI."""
UNSIGNED_THOUGHT = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a call that it did not make."""

_EFFORT_TOKENS = 16_384
_THINKS_BY_DEFAULT = re.compile(
    r"gpt-([5-9]|oss)(?!.*-chat)|(^|/)o[1-9]\b|claude-(fable|mythos|[a-z]+-[5-9])|gemini-(2\.5|[3-9])|grok-[4-9]"
    r"|deepseek-(reasoner|r1|flash|v[4-9])|qwen3|qwq|magistral|minimax-m|glm-(4\.[5-9]|[5-9])|thinking|reasoning",
    re.I,
)
_ALWAYS_THINKS = re.compile(r"claude-(fable|mythos|opus-5-5)")
_BEFORE_BOUND_THINKING = re.compile(r"claude-(3|4|[a-z]+-4)|deepseek|kimi|minimax|glm|qwen", re.I)
_CLAUDE_BEFORE_SCHEMAS = re.compile(r"claude-(3|4|(opus|sonnet)-4($|@|-0|-2\d{7}))")
_TEXT_ONLY = re.compile(
    r"gpt-(3\.5|oss|4$|4-(0|1106|32k))|(^|/)o(1-mini|1-preview|3-mini)|codestral|deepseek-(chat|reasoner|r1|v3)"
    r"|llama-?3\.[13]\b",
    re.I,
)


def is_claude(model: str) -> bool:
    return "claude" in model.lower()


def reads_only_text(model: str) -> bool:
    return bool(_TEXT_ONLY.search(model))


def thinks(settings: ModelSettings) -> bool:
    """Whether replies spend tokens on thinking, which many models do unless told not to."""
    if settings.thinking is None:
        return bool(_THINKS_BY_DEFAULT.search(settings.model))
    return settings.thinking != "none" or always_thinks(settings.model)


def always_thinks(model: str) -> bool:
    return bool(_ALWAYS_THINKS.search(model))


def is_openai_reasoner(model: str) -> bool:
    return bool(re.match(r"gpt-[5-9]|o[1-9]\b", model))


def thinking_tokens(settings: ModelSettings) -> int:
    """The room that a limit on output should leave for thinking."""
    if isinstance(settings.thinking, int):
        return settings.thinking
    return _EFFORT_TOKENS if thinks(settings) else 0


def binds_thinking(settings: ModelSettings) -> bool:
    """Whether a thinking block is refused once anything before it has changed.

    Earlier Claude models, and other makers', instead require the blocks of a turn that is under way.
    """
    return not _BEFORE_BOUND_THINKING.search(settings.model)


def takes_output_schema(model: str) -> bool:
    return not _CLAUDE_BEFORE_SCHEMAS.search(model)

"""OpenRouter. It passes each request on, so the rules of the model's maker still apply."""

from counterfoil.models.families import UNSIGNED_THOUGHT
from counterfoil.models.provider import Json, Provider, hosted_at
from counterfoil.project.model_settings import ModelSettings


def _adopt(settings: ModelSettings, message: Json) -> Json:
    if "gemini" not in settings.model or "tool_calls" not in message:
        return message
    signature = {"type": "reasoning.encrypted", "format": "google-gemini-v1", "data": UNSIGNED_THOUGHT}
    return message | {"reasoning_details": [signature | {"id": message["tool_calls"][0]["id"], "index": 0}]}


PROVIDER = Provider(
    name="openrouter",
    origin=r"https://([a-z]+\.)?openrouter\.ai",
    base_url=hosted_at("https://openrouter.ai/api/v1"),
    url_variable="OPENROUTER_BASE_URL",
    key_variable="OPENROUTER_API_KEY",
    # Which host will serve a request is not known here, and several refuse a schema together with tools.
    enforces_schema=lambda settings, with_tools: not with_tools,
    adopt=_adopt,
    priced_as="openrouter",
)

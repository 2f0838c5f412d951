"""Google's Gemini API, at its OpenAI-compatible address."""

import re

from counterfoil.kernel.attachments import PDF
from counterfoil.models.attachments import IMAGES, AttachmentLimits
from counterfoil.models.families import UNSIGNED_THOUGHT
from counterfoil.models.provider import Json, Provider, hosted_at
from counterfoil.project.model_settings import ModelSettings


def _adopt(settings: ModelSettings, message: Json) -> Json:
    """The first call of a message must carry a thought signature."""
    if "tool_calls" not in message:
        return message
    first, *rest = message["tool_calls"]
    signature = {"extra_content": {"google": {"thought_signature": UNSIGNED_THOUGHT}}}
    return message | {"tool_calls": [first | signature, *rest]}


PROVIDER = Provider(
    name="gemini",
    origin=r"https://generativelanguage\.googleapis\.com",
    base_url=hosted_at("https://generativelanguage.googleapis.com/v1beta/openai"),
    url_variable="GEMINI_BASE_URL",
    key_variable="GEMINI_API_KEY",
    enforces_schema=lambda settings, with_tools: not (with_tools and re.search(r"gemini-[12]\b", settings.model)),
    refused_keywords=frozenset({"$schema", "$id", "$comment"}),
    adopt=_adopt,
    priced_as="google",
    attachments=lambda settings: AttachmentLimits(media_types=IMAGES - {"image/gif"} | {PDF}, total_bytes=13_500_000),
    pdf_part=lambda url: {"type": "image_url", "image_url": {"url": url}},
)

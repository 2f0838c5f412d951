"""The provider record for Groq."""

import re

from counterfoil.models.attachments import IMAGES, AttachmentLimits
from counterfoil.models.provider import Provider, hosted_at

_WITH_SCHEMAS = re.compile(r"gpt-oss|kimi-k2|llama-4")

PROVIDER = Provider(
    name="groq",
    origin=r"https://api\.groq\.com",
    base_url=hosted_at("https://api.groq.com/openai/v1"),
    key_variable="GROQ_API_KEY",
    enforces_schema=lambda settings, with_tools: not with_tools and bool(_WITH_SCHEMAS.search(settings.model)),
    priced_as="groq",
    attachments=lambda settings: AttachmentLimits(media_types=IMAGES, count=5, total_bytes=3_000_000),
)

"""OpenAI. Its reasoning models take tools only on Responses."""

import re

from counterfoil.models.provider import Provider, hosted_at

_BEFORE_SCHEMAS = re.compile(r"gpt-3|gpt-4($|-)")

PROVIDER = Provider(
    name="openai",
    api=lambda model: "openai-responses",
    origin=r"https://([\w-]+\.)?api\.openai\.com",
    base_url=hosted_at("https://api.openai.com/v1"),
    url_variable="OPENAI_BASE_URL",
    key_variable="OPENAI_API_KEY",
    limit_field="max_completion_tokens",
    enforces_schema=lambda settings, with_tools: not _BEFORE_SCHEMAS.match(settings.model),
    priced_as="openai",
)

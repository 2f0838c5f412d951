"""DeepSeek. While it thinks, each assistant message must have `reasoning_content`, even an empty one."""

from counterfoil.models.attachments import AttachmentLimits
from counterfoil.models.provider import Provider

PROVIDER = Provider(
    name="deepseek",
    origin=r"https://api\.deepseek\.com",
    base_url=lambda settings: (
        settings.base_url or f"https://api.deepseek.com/{'anthropic' if settings.api == 'anthropic' else 'v1'}"
    ),
    key_variable="DEEPSEEK_API_KEY",
    enforces_schema=lambda settings, with_tools: settings.api == "openai-responses",
    adopt=lambda settings, message: message | {"reasoning_content": ""},
    priced_as="deepseek",
    attachments=lambda settings: AttachmentLimits(media_types=frozenset()),
)

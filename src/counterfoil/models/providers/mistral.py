"""The provider record for Mistral."""

import hashlib
import re

from counterfoil.models.attachments import AttachmentLimits
from counterfoil.models.provider import Provider, hosted_at


def _call_id(given: str) -> str:
    """It takes nine letters and digits, and nothing else."""
    return given if re.fullmatch(r"[A-Za-z0-9]{9}", given) else hashlib.sha256(given.encode()).hexdigest()[:9]


PROVIDER = Provider(
    name="mistral",
    origin=r"https://(api|codestral)\.mistral\.ai",
    base_url=hosted_at("https://api.mistral.ai/v1"),
    key_variable="MISTRAL_API_KEY",
    amend=lambda settings, fields: fields | {"stream_options": None},  # It reports usage unasked.
    enforces_schema=lambda settings, with_tools: not with_tools,
    call_id=_call_id,
    strict_turns=True,
    priced_as="mistral",
    attachments=lambda settings: AttachmentLimits(image_bytes=10_000_000, count=8),
    pdf_part=lambda url: {"type": "document_url", "document_url": url},
)

"""The wire format of each API."""

from counterfoil.models.formats.anthropic_messages import MessagesWire
from counterfoil.models.formats.base import CallFormat
from counterfoil.models.formats.openai_chat import ChatWire
from counterfoil.models.formats.openai_responses import ResponsesWire
from counterfoil.models.providers import provider_of
from counterfoil.project.model_settings import ModelSettings


def wire_for(settings: ModelSettings) -> CallFormat:
    """The settings' wire format, as their provider and model want it written."""
    provider = provider_of(settings)
    if settings.api == "anthropic":
        return MessagesWire(settings, provider)
    if settings.api == "openai-responses":
        return ResponsesWire(provider)
    return ChatWire(settings, provider)

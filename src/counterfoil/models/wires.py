"""The wire format of each API."""

from counterfoil.models.anthropic_messages import MessagesWire
from counterfoil.models.contract import Wire
from counterfoil.models.dialect import Dialect
from counterfoil.models.openai_chat import ChatWire
from counterfoil.models.openai_responses import ResponsesWire
from counterfoil.project.model_settings import Api, ModelSettings

DIALECTS: dict[Api, Dialect] = {
    "openai-chat": ChatWire(),
    "openai-responses": ResponsesWire(),
    "anthropic": MessagesWire(),
    "scripted": ChatWire(),
}


def wire_for(settings: ModelSettings) -> Wire:
    return DIALECTS[settings.api]

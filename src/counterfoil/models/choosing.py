"""Turns a model's name into settings that leave nothing to the environment but the key, so they can be pinned."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from pydantic import ValidationError

from counterfoil.kernel.errors import Invalid, suggest
from counterfoil.project.model_settings import Api, ModelSettings


class _Hosted(NamedTuple):
    origin: str
    key_variable: str
    url_variable: str


_OPENAI = _Hosted("https://api.openai.com", "OPENAI_API_KEY", "OPENAI_BASE_URL")
_ANTHROPIC = _Hosted("https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
_SHORTHAND: dict[str, Api] = {"openai": "openai-chat", "anthropic": "anthropic", "ollama": "openai-chat"}
_HOW = "Pass --model openai:NAME, anthropic:NAME or ollama:NAME, or add a [models.{}] table to counterfoil.toml."


def choose(name: str, configured: Mapping[str, ModelSettings]) -> ModelSettings:
    """The table called `name`, or else what `openai:NAME`, `anthropic:NAME` or `ollama:NAME` stands for."""
    if name in configured:
        return _resolved(configured[name])
    provider, _, model = name.partition(":")
    if provider in _SHORTHAND:
        if not model.strip():
            raise Invalid("unknown_model", f"'{name}' names no model.", f"Write it as {provider}:NAME.")
        return _resolved(_from_environment(provider, model.strip()))
    if name == "default" and not configured:
        raise Invalid("missing_model", "No model is set up.", _HOW.format(name))
    choices = [*configured, *(f"{known}:{model}" for known in _SHORTHAND if model)]
    hint = f"{suggest(name, choices)} {_HOW.format('NAME')}" if choices else _HOW.format("NAME")
    raise Invalid("unknown_model", f"There is no model called '{name}'.", hint)


def base_url(settings: ModelSettings) -> str:
    return settings.base_url or f"{_hosted(settings.api).origin}/v1"


def _hosted(api: Api) -> _Hosted:
    return _ANTHROPIC if api == "anthropic" else _OPENAI


def _resolved(settings: ModelSettings) -> ModelSettings:
    if settings.api == "scripted":
        return settings
    hosted, url = _hosted(settings.api), base_url(settings)
    # A key goes unasked only to the provider that issued it.
    usual_key = hosted.key_variable if f"{url}/".startswith(f"{hosted.origin}/") else None
    return settings.model_copy(update={"base_url": url, "api_key_env": settings.api_key_env or usual_key})


def _from_environment(provider: str, model: str) -> ModelSettings:
    api = _SHORTHAND[provider]
    if provider == "ollama":
        variable, key_variable = "OLLAMA_HOST", None
        url = _ollama_url(os.environ.get(variable, "").strip())
    else:
        _, key_variable, variable = _hosted(api)
        url = os.environ.get(variable, "").strip()
        if url and not os.environ.get(key_variable, "").strip():
            key_variable = None  # A local server needs none.
    try:
        return ModelSettings(api=api, model=model, base_url=url or None, api_key_env=key_variable)
    except ValidationError:
        message = f"{variable} is not an http:// or https:// address, or has a user name or password in it."
        raise Invalid("invalid_base_url", message, "Set it to one such as http://127.0.0.1:11434/v1.") from None


def _ollama_url(host: str) -> str:
    """Ollama's variable may leave out the scheme, the host or the port, and may name the address it listens on."""
    scheme, _, rest = host.rpartition("://")
    authority, slash, path = rest.partition("/")
    authority = re.sub(r"^(0\.0\.0\.0|\[::\]|)(?=:\d+$|$)", "127.0.0.1", authority)
    if not scheme and not re.search(r":\d+$", authority):
        authority += ":11434"
    return f"{scheme or 'http'}://{authority}{(slash + path).rstrip('/').removesuffix('/v1')}/v1"

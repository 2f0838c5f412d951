"""Resolves a model's name to settings that leave only credentials to the environment, so they can be pinned."""

import os
from collections.abc import Mapping

from pydantic import TypeAdapter, ValidationError

from counterfoil.kernel.errors import Invalid, suggest
from counterfoil.models.provider import Provider
from counterfoil.models.providers import known, provider_at, provider_of
from counterfoil.project.field_types import HttpUrl
from counterfoil.project.model_settings import ModelSettings

_CHOOSE_MODEL_HINT = (
    "Pass --model openai:NAME, anthropic:NAME or ollama:NAME, or add a [models.{}] table to counterfoil.toml."
)
_IMITATED = ("openai", "anthropic")
"""Their variables for another address are how people reach other providers, and their own servers."""


def choose(name: str, configured: Mapping[str, ModelSettings]) -> ModelSettings:
    """The table called `name`, or else what `PROVIDER:NAME` stands for."""
    if name in configured:
        return _resolved(configured[name])
    prefix, _, model = name.partition(":")
    prefixes = [each for each in known() if each != "generic"]
    if prefix in prefixes:
        if not model.strip():
            raise Invalid("unknown_model", f"'{name}' names no model.", f"Write it as {prefix}:NAME.")
        return _resolved(_from_environment(known()[prefix], model.strip()))
    if name == "default" and not configured:
        raise Invalid("missing_model", "No model is set up.", _CHOOSE_MODEL_HINT.format(name))
    choices = [*configured, *(f"{each}:{model}" for each in prefixes if model)]
    hint = (
        f"{suggest(name, choices)} {_CHOOSE_MODEL_HINT.format('NAME')}"
        if choices
        else _CHOOSE_MODEL_HINT.format("NAME")
    )
    raise Invalid("unknown_model", f"There is no model called '{name}'.", hint)


def base_url(settings: ModelSettings) -> str:
    return provider_of(settings).base_url(settings)


def _resolved(settings: ModelSettings) -> ModelSettings:
    if settings.api == "scripted":
        return settings
    provider, url = provider_of(settings), base_url(settings)
    if url != settings.base_url:
        _check_address(url, f"The address that the environment gives for {provider.name}")
    # Elsewhere a key is optional: a gateway may need none, a cloud has other credentials, and a header may be one.
    required = provider.owns(url) and provider.cloud is None and not settings.headers
    key_variable = settings.api_key_env or (provider.key_variable if required else None)
    return settings.model_copy(update={"base_url": url, "api_key_env": key_variable})


def _from_environment(provider: Provider, model: str) -> ModelSettings:
    api, url = provider.api(model), os.environ.get(provider.url_variable or "", "").strip()
    if url:
        _check_address(url, str(provider.url_variable))
    if url and provider.name in _IMITATED and provider_at(url) is not provider:
        key_variable = provider.key_variable if os.environ.get(provider.key_variable or "", "").strip() else None
        api = "openai-chat" if api == "openai-responses" else api  # Few other servers have Responses.
        return ModelSettings(api=api, model=model, base_url=url, api_key_env=key_variable)
    return ModelSettings(api=api, model=model, provider=provider.name, base_url=url or None)


def _check_address(url: str, source: str) -> None:
    try:
        TypeAdapter(HttpUrl).validate_python(url)
    except ValidationError:
        message = f"{source} is not an http:// or https:// address, or has a user name or password in it."
        raise Invalid("invalid_base_url", message, "Set it to one such as http://127.0.0.1:11434/v1.") from None

"""The providers. Each module here defines one `PROVIDER`, and is found without being listed anywhere."""

import pkgutil
from dataclasses import replace
from functools import cache, lru_cache
from importlib import import_module

from counterfoil.kernel.attachments import PDF
from counterfoil.kernel.errors import Invalid, suggest
from counterfoil.models.attachments import IMAGES, AttachmentLimits
from counterfoil.models.families import reads_only_text
from counterfoil.models.provider import Provider
from counterfoil.project.model_settings import ModelSettings


@cache
def known() -> dict[str, Provider]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {module.PROVIDER.name: module.PROVIDER for module in modules}


def provider_of(settings: ModelSettings) -> Provider:
    """The provider that the settings name, or else the one at their address, or else the maker of their API."""
    providers = known()
    if settings.provider is not None:
        if settings.provider not in providers:
            message = f"There is no provider called '{settings.provider}'."
            raise Invalid("unknown_provider", message, suggest(settings.provider, providers))
        return providers[settings.provider]
    if settings.base_url is not None:
        return provider_at(settings.base_url)
    return providers[{"anthropic": "anthropic", "scripted": "generic"}.get(settings.api, "openai")]


@lru_cache(maxsize=64)
def provider_at(url: str) -> Provider:
    return next((provider for provider in known().values() if provider.owns(url)), known()["generic"])


def attachment_limits(settings: ModelSettings) -> AttachmentLimits:
    """What the model takes: as its table says, or else as its provider and its name tell."""
    limits = provider_of(settings).attachments(settings)
    if settings.accepts is None:
        return replace(limits, media_types=frozenset()) if reads_only_text(settings.model) else limits
    kinds = {"image": limits.media_types & IMAGES or IMAGES, "pdf": frozenset({PDF})}
    return replace(limits, media_types=frozenset(each for kind in settings.accepts for each in kinds[kind]))

"""Prices and context windows of hosted models, from the data that ships in genai-prices. Nothing is fetched."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from counterfoil.models.providers import provider_of
from counterfoil.project.model_settings import ModelSettings, Price, PriceTier

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


class Listing(NamedTuple):
    price: Price | None = None
    """In US dollars."""
    context_window: int | None = None


def listing(settings: ModelSettings) -> Listing:
    """What is published of a model. One on somebody's own server is not the hosted model of the same name."""
    provider_id, url = provider_of(settings).priced_as, settings.base_url or ""
    if settings.api == "scripted" or (provider_id is None and not url.startswith("https://")):
        return Listing()
    from genai_prices.data_snapshot import get_snapshot

    name = settings.model.rpartition("/")[2] if provider_id == "google" else settings.model
    try:
        _, model = get_snapshot().find_provider_model(name, None, provider_id, url)
    except LookupError:
        return Listing()
    return Listing(_price(model, settings.options), model.context_window)


def _price(model: "ModelInfo", options: dict[str, Any]) -> Price | None:
    """A run keeps one price, so where it varies with the time of day, this is today's highest."""
    today = datetime.now(UTC)
    context = {key: options[key] for key in ("service_tier", "speed") if isinstance(options.get(key), str)}
    for_an_hour = isinstance(mark := options.get("cache_control"), dict) and mark.get("ttl") == "1h"
    hourly = (vars(model.get_prices(today.replace(hour=hour), context)) for hour in range(24))
    prices = filter(None, (_converted(listed, for_an_hour) for listed in hourly))
    return max(prices, key=lambda price: price.input + price.output, default=None)


def _converted(listed: dict[str, Any], cached_for_an_hour: bool) -> Price | None:
    rates = {name: listed.get(f"{name}_mtok") for name in ("input", "output", "cache_read", "cache_write")}
    if cached_for_an_hour:
        rates["cache_write"] = listed.get("cache_write_1h_mtok", rates["cache_write"])
    if rates["input"] is None or rates["output"] is None:
        return None

    def above(tokens: int) -> dict[str, Any]:
        return {name: _rate_above(rate, tokens) for name, rate in rates.items() if rate is not None}

    starts = sorted({tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())})
    return Price(**above(0), tiers=tuple(PriceTier(above=start, **above(start)) for start in starts if start))


def _rate_above(rate: Any, tokens: int) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= tokens]
    return float(reached[-1] if reached else getattr(rate, "base", rate))

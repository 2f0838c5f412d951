"""`Model`: a `[models.NAME]` table, written in code."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict, Unpack

from counterfoil.project.model_settings import Api, ModelSettings
from counterfoil.project.settings_parser import validate_table


class ModelOptions(TypedDict, total=False):
    provider: str | None
    base_url: str | None
    api_key_env: str | None
    headers: Mapping[str, str]
    stream: bool
    on_unknown: Literal["resend", "hold"]
    price: Mapping[str, Any] | None
    context_window: int | None
    accepts: Sequence[Literal["image", "pdf"]] | None
    max_output_tokens: int | None
    temperature: float | None
    thinking: int | Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None
    cache: bool
    background: bool
    timeout: str | timedelta
    max_attempts: int
    options: Mapping[str, Any]
    script: str | Sequence[Any] | None


class Model:
    """A model for an `Agent`. It takes every key of a `[models.NAME]` table, and is checked as one is."""

    def __init__(self, *, api: Api, model: str = "", **settings: Unpack[ModelOptions]) -> None:
        self.settings = validate_table(ModelSettings, {"api": api, "model": model, **settings}, "Model(...)")

    def __repr__(self) -> str:
        return f"Model(api={self.settings.api!r}, model={self.settings.model!r})"

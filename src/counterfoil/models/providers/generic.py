"""Any other server that speaks one of the wire formats, such as vLLM or llama.cpp."""

from counterfoil.kernel.errors import Invalid
from counterfoil.models.provider import Provider
from counterfoil.project.model_settings import ModelSettings


def _base_url(settings: ModelSettings) -> str:
    if settings.base_url is None:
        message = f"The model {settings.model} has no address."
        raise Invalid("invalid_base_url", message, "Give base_url in the model's table.")
    return settings.base_url


PROVIDER = Provider(name="generic", base_url=_base_url)

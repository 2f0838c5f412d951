"""Azure OpenAI and Microsoft Foundry, with a key or with Microsoft Entra ID. A model's name is its deployment's."""

import re
from urllib.parse import urlsplit

from counterfoil.models.families import CLOUD_ANTHROPIC_VERSION, is_claude
from counterfoil.models.provider import (
    Cloud,
    Headers,
    NoCredentials,
    Outgoing,
    Provider,
    bearer,
    from_environment,
    no_pdf_in_chat,
)
from counterfoil.project.model_settings import Api, ModelSettings

_SCOPE = "https://ai.azure.com/.default"
_CHAT_ONLY = re.compile(r"llama|mistral|deepseek|grok|phi-|kimi|cohere", re.I)


class _Entra:
    def __init__(self) -> None:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        self._token = get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)

    def sign(self, settings: ModelSettings, request: Outgoing) -> Headers:
        from azure.core.exceptions import ClientAuthenticationError

        try:
            return bearer(self._token())
        except ClientAuthenticationError:
            raise NoCredentials from None


def _api(model: str) -> Api:
    if is_claude(model):
        return "anthropic"
    return "openai-chat" if _CHAT_ONLY.search(model) else "openai-responses"


def _base_url(settings: ModelSettings) -> str:
    url = settings.base_url or from_environment(settings, "its resource's address", "AZURE_OPENAI_ENDPOINT")
    parts = urlsplit(url)
    if parts.path.strip("/"):
        return url
    return parts._replace(path="/anthropic" if settings.api == "anthropic" else "/openai/v1").geturl()


def _key_headers(api: Api, key: str) -> Headers:
    if key.startswith("eyJ") and key.count(".") == 2:  # An Entra token that something else fetched.
        return bearer(key)
    return {"api-key": key} | ({"x-api-key": key} if api == "anthropic" else {})


PROVIDER = Provider(
    name="azure",
    api=_api,
    origin=r"https://[\w.-]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us)",
    base_url=_base_url,
    key_variable="AZURE_OPENAI_API_KEY",
    key_headers=_key_headers,
    cloud=Cloud(_Entra, "azure.identity", "Run az login, or give this machine a managed identity."),
    anthropic_version=CLOUD_ANTHROPIC_VERSION,
    limit_field="max_completion_tokens",
    priced_as="azure",
    attachments=no_pdf_in_chat,
)

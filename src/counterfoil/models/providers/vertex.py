"""Google Cloud's Vertex AI, with Application Default Credentials: Claude, and Gemini and others in OpenAI's formats."""

import os
from urllib.parse import quote

from counterfoil.models.attachments import ANTHROPIC_LIMITS
from counterfoil.models.families import CLOUD_ANTHROPIC_VERSION, is_claude
from counterfoil.models.provider import (
    Cloud,
    Headers,
    Json,
    NoCredentials,
    Outgoing,
    Provider,
    bearer,
    from_environment,
)
from counterfoil.models.providers.gemini import PROVIDER as GEMINI
from counterfoil.project.model_settings import ModelSettings

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
_PATHS = {"openai-chat": "/endpoints/openapi", "openai-responses": "/publishers/openai/v1"}


class _ApplicationDefault:
    def __init__(self) -> None:
        import google.auth
        from google.auth.exceptions import DefaultCredentialsError
        from google.auth.transport.requests import Request

        try:
            self._credentials, _ = google.auth.default(scopes=[_SCOPE])
        except DefaultCredentialsError:
            raise NoCredentials from None
        self._transport = Request()

    def sign(self, settings: ModelSettings, request: Outgoing) -> Headers:
        headers: Headers = {}
        self._credentials.before_request(self._transport, "POST", request.url, headers)  # type: ignore[no-untyped-call]
        return headers


def _base_url(settings: ModelSettings) -> str:
    if settings.base_url and "/projects/" in settings.base_url:
        return settings.base_url
    project = from_environment(settings, "a project", "GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
    location = os.environ.get("GOOGLE_CLOUD_LOCATION") or os.environ.get("CLOUD_ML_REGION") or "global"
    root = settings.base_url or f"https://{_HOSTS.get(location, f'{location}-aiplatform')}.googleapis.com/v1"
    return f"{root.rstrip('/')}/projects/{project}/locations/{location}{_PATHS.get(settings.api, '')}"


def _endpoint(settings: ModelSettings, base_url: str) -> str | None:
    if settings.api != "anthropic":
        return None
    method = "streamRawPredict" if settings.stream else "rawPredict"
    return f"{base_url}/publishers/anthropic/models/{quote(settings.model, safe='@')}:{method}"


def _amend(settings: ModelSettings, fields: Json) -> Json:
    if settings.api == "anthropic":
        return fields | {"model": None, "anthropic_version": CLOUD_ANTHROPIC_VERSION}
    return fields | {"model": f"google/{settings.model}"} if settings.model.startswith("gemini") else fields


PROVIDER = Provider(
    name="vertex",
    api=lambda model: "anthropic" if is_claude(model) else "openai-chat",
    origin=r"https://([a-z0-9-]+-)?aiplatform(\.[a-z]+\.rep)?\.googleapis\.com",
    base_url=_base_url,
    url_variable="ANTHROPIC_VERTEX_BASE_URL",
    endpoint=_endpoint,
    key_headers=lambda api, key: bearer(key),
    cloud=Cloud(
        _ApplicationDefault,
        "google.auth.transport.requests",
        "Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS.",
    ),
    anthropic_version=None,
    amend=_amend,
    enforces_schema=GEMINI.enforces_schema,
    refused_keywords=GEMINI.refused_keywords,
    adopt=lambda settings, message: GEMINI.adopt(settings, message) if "gemini" in settings.model else message,
    priced_as="google",
    attachments=lambda settings: ANTHROPIC_LIMITS if settings.api == "anthropic" else GEMINI.attachments(settings),
    pdf_part=GEMINI.pdf_part,
)

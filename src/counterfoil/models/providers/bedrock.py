"""Amazon Bedrock, at its Anthropic and OpenAI addresses, with an API key or a Signature Version 4."""

import re
from dataclasses import replace
from importlib.util import find_spec

from counterfoil.kernel.errors import Invalid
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

_HOST = re.compile(r"\bbedrock-(?P<endpoint>mantle|runtime)(-fips)?\.(?P<region>[a-z0-9-]+)\.")
_RUNTIME_ONLY = re.compile(r"^(arn:|(global|us|us-gov|eu|apac|jp|au|ca)\.)|:\d+$")
"""Inference profiles and versioned ids, which the bedrock-mantle endpoint does not serve."""


class _SigV4:
    def __init__(self) -> None:
        from botocore.session import Session

        self._credentials = Session().get_credentials()
        if self._credentials is None:
            raise NoCredentials

    def sign(self, settings: ModelSettings, request: Outgoing) -> Headers:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        host = _HOST.search(request.url)
        runtime = host["endpoint"] == "runtime" if host else _RUNTIME_ONLY.search(settings.model)
        service, region = "bedrock" if runtime else "bedrock-mantle", host["region"] if host else _region(settings)
        signed = AWSRequest("GET" if request.body is None else "POST", request.url, dict(request.headers), request.body)
        SigV4Auth(self._credentials.get_frozen_credentials(), service, region).add_auth(signed)
        return {name.lower(): value for name, value in signed.headers.items() if name not in request.headers}


def _region(settings: ModelSettings) -> str:
    try:
        return from_environment(settings, "an AWS region", "AWS_REGION", "AWS_DEFAULT_REGION")
    except Invalid:
        if region := _profile_region():
            return region
        raise


def _profile_region() -> str | None:
    if find_spec("botocore") is None:
        return None
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        region: str | None = Session().get_config_variable("region")
    except BotoCoreError:
        return None
    return region


def _api(model: str) -> Api:
    if is_claude(model):
        return "anthropic"
    return "openai-responses" if re.search(r"openai\.gpt-\d", model) else "openai-chat"


def _base_url(settings: ModelSettings) -> str:
    if settings.base_url:
        return settings.base_url
    path = "anthropic" if settings.api == "anthropic" else "openai/v1"
    if _RUNTIME_ONLY.search(settings.model):
        return f"https://bedrock-runtime.{_region(settings)}.amazonaws.com/{path}"
    open_weights = settings.api == "openai-chat" or "gpt-oss" in settings.model
    return f"https://bedrock-mantle.{_region(settings)}.api.aws/{'v1' if open_weights else path}"


PROVIDER = Provider(
    name="bedrock",
    api=_api,
    origin=r"https://bedrock-(mantle\.[a-z0-9-]+\.api\.aws|runtime(-fips)?\.[a-z0-9-]+\.amazonaws\.com)",
    base_url=_base_url,
    url_variable="AWS_BEDROCK_BASE_URL",
    key_variable="AWS_BEARER_TOKEN_BEDROCK",
    key_headers=lambda api, key: bearer(key),
    cloud=Cloud(_SigV4, "botocore", "Run aws sso login, set AWS_PROFILE, or give this machine a role."),
    anthropic_version=CLOUD_ANTHROPIC_VERSION,
    limit_field="max_completion_tokens",
    enforces_schema=lambda settings, with_tools: settings.api != "anthropic",  # Only some Claude models have it here.
    priced_as="aws",
    attachments=lambda settings: replace(no_pdf_in_chat(settings), total_bytes=13_500_000),  # 20 MB a request.
)

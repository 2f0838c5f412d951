"""Each cloud gets what its official SDK would send, with credentials that refresh and are never shown."""

import json
import sys
import time
from datetime import UTC, datetime, timedelta

import anthropic
import botocore.auth
import openai
import pytest
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from openai.providers import bedrock, vertex

from counterfoil.kernel.errors import Invalid
from counterfoil.models import credentials
from counterfoil.models.client import check_ready
from counterfoil.models.selection import choose
from counterfoil.project.model_settings import ModelSettings
from counterfoil.testing.provider import LoopbackProvider, Status
from tests.models.conversation import WEATHER, Conversation
from tests.support.shell import isolate

CLAUDE = "claude-sonnet-4-5"
AUTHENTICATION = ("authorization", "api-key", "x-api-key", "x-amz-security-token", "anthropic-version")


@pytest.fixture(autouse=True)
def _signed_out(monkeypatch):
    isolate(monkeypatch)
    monkeypatch.setattr(credentials, "_signers", {})
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "acme")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west1")


@pytest.fixture
def cloud():
    with LoopbackProvider(lambda request: "Hello there.", provider="azure") as server:
        server.root = server.url.removesuffix("/v1")
        yield server


@pytest.fixture
def issuer():
    """A token service, which answers only what it is given."""
    with LoopbackProvider() as server:
        yield server


def talk(provider, api, url, model=CLAUDE, **settings):
    table = ModelSettings(provider=provider, api=api, model=model, base_url=url, cache=False, **settings)
    return Conversation(choose("it", {"it": table})).user("Hi")


def ask_claude(client, model=CLAUDE, stream=True):
    reply = client.messages.create(
        model=model,
        max_tokens=8192,
        stream=stream,
        system=[{"type": "text", "text": "Be brief."}],
        tools=[{"name": WEATHER.name, "description": WEATHER.description, "input_schema": WEATHER.schema}],
        messages=[{"role": "user", "content": "Hi"}],
    )
    list(reply)


def ask_gpt(client, model="gpt-4.1"):
    tool = {"name": WEATHER.name, "description": WEATHER.description, "parameters": WEATHER.schema, "strict": False}
    options = {"instructions": "Be brief.", "tools": [{"type": "function", **tool}], "store": False, "stream": True}
    list(client.responses.create(model=model, input=[{"role": "user", "content": "Hi"}], **options))


def assert_same(cloud, conversation, headers=AUTHENTICATION):
    body = conversation.body
    assert conversation.ask().said.text == "Hello there."
    theirs, ours = cloud.requests
    assert ours.body == body
    assert (ours.path, ours.json) == (theirs.path, theirs.json)
    assert [ours.headers[name] for name in headers] == [theirs.headers[name] for name in headers]


def test_each_default_address_is_the_sdks(monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://acme.services.ai.azure.com/")
    clients = {
        f"azure:{CLAUDE}": anthropic.AnthropicFoundry(resource="acme", api_key="k"),
        f"bedrock:anthropic.{CLAUDE}": anthropic.AnthropicBedrockMantle(api_key="k"),
        "bedrock:openai.gpt-5.5": openai.OpenAI(provider=bedrock(api_key="k")),
        "bedrock:us.openai.gpt-5.5": openai.OpenAI(provider=bedrock(api_key="k", endpoint="runtime")),
    }
    for name, client in clients.items():
        assert choose(name, {}).base_url == str(client.base_url).rstrip("/")
    for location in ("global", "eu", "europe-west1"):
        monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
        root = anthropic.AnthropicVertex(region=location, project_id="acme", access_token="t").base_url
        assert choose(f"vertex:{CLAUDE}", {}).base_url == f"{root}projects/acme/locations/{location}"
    table = ModelSettings(provider="vertex", api="openai-responses", model="m")
    client = openai.OpenAI(provider=vertex(token_provider=lambda: "t"))
    assert choose("it", {"it": table}).base_url == str(client.base_url).rstrip("/")


def test_azure_openai_with_a_key(cloud, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", cloud.root)
    ask_gpt(openai.AzureOpenAI(base_url=f"{cloud.root}/openai/v1", api_version="preview"))
    conversation = talk("azure", "openai-responses", f"{cloud.root}/openai/v1?api-version=preview", "gpt-4.1")
    assert_same(cloud, conversation, ["api-key"])

    Conversation(choose("azure:gpt-4.1", {})).user("Hi").ask()
    assert cloud.requests[-1].path == "/openai/v1/responses"


def test_claude_on_azure_with_a_key(cloud, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    ask_claude(anthropic.AnthropicFoundry(base_url=f"{cloud.root}/anthropic", api_key="azure-key"))
    assert_same(cloud, talk("azure", "anthropic", cloud.root))


def test_an_entra_token_is_kept_until_it_is_about_to_expire(cloud, issuer, monkeypatch):
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
    monkeypatch.setenv("IDENTITY_ENDPOINT", issuer.url)
    monkeypatch.setenv("IDENTITY_HEADER", "made-up")
    tokens = [("first", 60), ("second", 3600)]
    issuer.fail_next(*(Status(200, body={"access_token": t, "expires_on": int(time.time()) + s}) for t, s in tokens))
    ask_claude(anthropic.AnthropicFoundry(base_url=f"{cloud.root}/anthropic", azure_ad_token_provider=lambda: "first"))

    assert_same(cloud, talk("azure", "anthropic", cloud.root))
    for _ in range(2):
        talk("azure", "anthropic", cloud.root).ask()

    assert [request.headers["authorization"] for request in cloud.requests[2:]] == ["Bearer second"] * 2
    assert ["ai.azure.com" in request.path for request in issuer.requests] == [True, True]


def test_claude_on_bedrock_with_a_key(cloud, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bedrock-key")
    ask_claude(anthropic.AnthropicBedrockMantle(base_url=f"{cloud.root}/anthropic"))
    assert_same(cloud, talk("bedrock", "anthropic", f"{cloud.root}/anthropic"))


def verified_scope(request, root):
    """Check a signature over the bytes that arrived, as AWS does, and return whose it is and what it is for."""
    fields = dict(part.strip().split("=") for part in request.headers["authorization"].split(" ", 1)[1].split(","))
    key, _, region, service, _ = fields["Credential"].split("/")
    signed = {name: request.headers[name] for name in fields["SignedHeaders"].split(";")}
    received = AWSRequest("POST", root + request.path, signed, request.body)
    received.context["timestamp"] = request.headers["x-amz-date"]
    signer = botocore.auth.SigV4Auth(Credentials(key, "made-up"), service, region)
    expected = signer.signature(signer.string_to_sign(received, signer.canonical_request(received)), received)
    assert fields["Signature"] == expected
    return key, region, service


@pytest.mark.parametrize(("endpoint", "model"), [("mantle", "openai.gpt-4.1"), ("runtime", "us.openai.gpt-4.1")])
def test_bedrock_with_a_signature(cloud, monkeypatch, endpoint, model):
    for name, value in {"ACCESS_KEY_ID": "AKID", "SECRET_ACCESS_KEY": "made-up", "SESSION_TOKEN": "session"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    url = f"{cloud.root}/openai/v1"
    ask_gpt(openai.OpenAI(provider=bedrock(base_url=url, endpoint=endpoint)), model)

    assert_same(cloud, talk("bedrock", "openai-responses", url, model, headers={"X-Team": "a"}), AUTHENTICATION[1:])

    theirs, ours = (verified_scope(request, cloud.root) for request in cloud.requests)
    assert ours == theirs


def test_aws_credentials_are_fetched_again_before_they_expire(cloud, issuer, monkeypatch):
    def role(key, minutes):
        until = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        return Status(200, body={"AccessKeyId": key, "SecretAccessKey": "made-up", "Token": key, "Expiration": until})

    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", issuer.url)
    issuer.fail_next(role("STALE", 1), role("FIRST", 1), role("SECOND", 60))

    for _ in range(3):
        talk("bedrock", "anthropic", f"{cloud.root}/anthropic").ask()

    assert [verified_scope(request, cloud.root)[0] for request in cloud.requests] == ["FIRST", "SECOND", "SECOND"]


@pytest.mark.parametrize("stream", [True, False])
def test_claude_on_vertex(cloud, monkeypatch, stream):
    monkeypatch.setenv("TOKEN", "google-token")
    model = f"{CLAUDE}@20250929"
    where = {"region": "europe-west1", "project_id": "acme", "base_url": cloud.url}
    ask_claude(anthropic.AnthropicVertex(access_token="google-token", **where), model, stream)
    assert_same(cloud, talk("vertex", "anthropic", cloud.url, model, stream=stream, api_key_env="TOKEN"))


@pytest.fixture
def service_account(issuer, monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "a@acme.test", "project_id": "acme"}
    (tmp_path / "account.json").write_text(json.dumps(account | {"private_key": key.decode(), "token_uri": issuer.url}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    # The library also looks up an account's allowed regions, at an address that cannot be changed.
    monkeypatch.setattr(
        "google.oauth2.service_account.Credentials._is_regional_access_boundary_lookup_required", lambda self: False
    )


@pytest.mark.usefixtures("service_account")
def test_a_google_token_is_kept_until_it_is_about_to_expire(cloud, issuer):
    tokens = [("first", 10), ("second", 3600)]
    issuer.fail_next(*(Status(200, body={"access_token": token, "expires_in": life}) for token, life in tokens))

    for _ in range(3):
        talk("vertex", "openai-chat", cloud.url, "gemini-3-pro").ask()

    assert [each.headers["authorization"] for each in cloud.requests] == ["Bearer first", *["Bearer second"] * 2]
    sent = cloud.requests[0]
    assert sent.path == "/v1/projects/acme/locations/europe-west1/endpoints/openapi/chat/completions"
    assert sent.model == "google/gemini-3-pro"


@pytest.mark.usefixtures("service_account")
def test_no_error_quotes_a_token_or_a_token_service(cloud, issuer):
    issuer.fail_next(
        Status(400, body={"error": "invalid_grant", "error_description": "secret-assertion"}),
        Status(200, body={"access_token": "secret-token", "expires_in": 3600}),
    )
    cloud.fail_next(Status(403, body={"error": {"message": "secret-token may not do that"}}))

    failures = [talk("vertex", "anthropic", cloud.url).ask() for _ in range(2)]

    assert [failure.code for failure in failures] == ["credentials_unavailable", "provider_unauthorized"]
    assert "secret" not in str(failures)


@pytest.mark.parametrize(("name", "command"), [("azure", "az login"), ("bedrock", "aws sso"), ("vertex", "gcloud")])
def test_with_no_credentials_nothing_is_sent_and_the_error_says_how_to_sign_in(cloud, name, command):
    failure = talk(name, "anthropic", cloud.url).ask()
    assert (failure.code, command in failure.hint, cloud.requests) == ("missing_credentials", True, [])


def test_a_clouds_library_is_needed_only_when_there_is_no_key(cloud, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    settings = talk("bedrock", "anthropic", cloud.url).settings
    with pytest.raises(Invalid, match="'bedrock' extra"):
        check_ready(settings)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bedrock-key")
    assert Conversation(settings).user("Hi").ask().said.text == "Hello there."

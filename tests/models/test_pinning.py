"""What a run fixes about its model, and what it must never store."""

import pytest
from genai_prices import Usage, calc_price

from counterfoil.context.model_pinning import pin_model
from counterfoil.kernel.errors import Invalid
from counterfoil.models.client import check_ready
from counterfoil.project.folder import Folder
from counterfoil.project.model_settings import ModelSettings
from counterfoil.project.settings import AgentSettings
from counterfoil.testing.provider import Status
from tests.models.conversation import Conversation
from tests.support.shop import toml


@pytest.fixture
def folder(tmp_path):
    return Folder.find(tmp_path)


def pinned(folder, name="default", agent=None, **table):
    if table:
        (folder.root / "counterfoil.toml").write_text(f"models.default = {toml({'api': 'openai-chat'} | table)}")
    model = pin_model(folder, folder.settings(), AgentSettings(**agent or {}), name)
    return ModelSettings.model_validate_json(model.model_dump_json())


@pytest.mark.parametrize("tokens", [1_000, 200_000, 200_001])
def test_a_hosted_model_is_pinned_with_its_published_price_tiers_and_all(folder, tokens):
    model = pinned(folder, "anthropic:claude-sonnet-4-5")
    published = calc_price(Usage(input_tokens=tokens, output_tokens=500), model.model, provider_id="anthropic")
    rates = model.price.at(tokens)
    assert (tokens * rates.input + 500 * rates.output) / 1e6 == pytest.approx(float(published.total_price))
    assert model.context_window == published.model.context_window


def test_the_projects_own_figures_come_first(folder):
    model = pinned(folder, model="gpt-4.1", price={"input": 1, "output": 2}, context_window=9000)
    assert (model.price.input, model.context_window) == (1, 9000)


@pytest.mark.parametrize(
    "table",
    [
        {"model": "no-such-model"},
        {"model": "gpt-4.1", "base_url": "http://127.0.0.1:8000/v1"},
        {"model": "gpt-4.1", "base_url": "https://models.example/v1"},
        {"model": "deepseek-chat", "provider": "ollama"},
    ],
)
def test_an_unlisted_model_or_one_on_another_server_has_no_price(folder, table):
    model = pinned(folder, **table)
    assert (model.price, model.context_window) == (None, None)


@pytest.mark.parametrize(
    ("table", "agent", "limit"),
    [
        ({"model": "gpt-4.1"}, {"max_tokens": 200_000}, 4096),
        ({"model": "gpt-5"}, {"max_tokens": 200_000}, 4096 + 16_384),
        ({"model": "gpt-5", "thinking": "none"}, {"max_tokens": 200_000}, 4096),
        ({"model": "m", "thinking": "high"}, {"max_tokens": 8000}, 2000 + 2000),
        ({"model": "o3", "price": {"input": 1, "output": 100}}, {"max_cost": 2}, 4096 + 5000),
        ({"model": "m", "api": "anthropic", "context_window": 4096}, {}, 1024),
    ],
)
def test_a_limit_on_output_leaves_room_for_thinking_and_for_the_request(folder, table, agent, limit):
    assert pinned(folder, agent=agent, **table).max_output_tokens == limit


def test_headers_are_sent_from_a_pinned_model_that_holds_none_of_their_values(folder, provider, monkeypatch):
    monkeypatch.setenv("TEAM", "secret-team")
    model = pinned(folder, model="m", base_url=provider.url, headers={"X-Team": "${TEAM}", "X-Pass": "secret-pass"})
    provider.fail_next(Status(400, body="secret-team may not use secret-pass"))

    failure = Conversation(model).user("Hi").ask(folder=folder)

    assert [provider.requests[0].headers[name] for name in ("x-team", "x-pass")] == ["secret-team", "secret-pass"]
    assert "secret" not in model.model_dump_json() + str(failure)


def test_a_tables_headers_never_go_to_an_address_that_it_no_longer_has(folder, provider):
    model = pinned(folder, model="m", base_url=provider.url, headers={"X-Pass": "old"})
    pinned(folder, model="m", base_url=f"{provider.url}/elsewhere", headers={"X-Pass": "new"})
    assert (Conversation(model).user("Hi").ask(folder=folder).code, provider.requests) == ("missing_header", [])


@pytest.mark.parametrize(("value", "code"), [("${NOT_SET}", "missing_variable"), ("a\r\nb: c", "invalid_header")])
def test_a_header_that_cannot_be_sent_is_found_before_any_call(folder, provider, value, code):
    with pytest.raises(Invalid) as refusal:
        check_ready(pinned(folder, model="m", base_url=provider.url, headers={"X-Team": value}), folder)
    assert refusal.value.code == code

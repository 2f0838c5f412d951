import pytest

from counterfoil.kernel.errors import Invalid
from counterfoil.models.selection import choose
from counterfoil.project.model_settings import ModelSettings
from counterfoil.project.settings_parser import parse_settings
from tests.models.conversation import Conversation


@pytest.mark.parametrize(
    ("name", "environment", "url", "key"),
    [
        ("openai:m", {}, "https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("openai:m", {"OPENAI_BASE_URL": "http://localhost:1/v1"}, "http://localhost:1/v1", None),
        ("openai:m", {"OPENAI_BASE_URL": "http://gw/v1", "OPENAI_API_KEY": "k"}, "http://gw/v1", "OPENAI_API_KEY"),
        ("anthropic:m", {"ANTHROPIC_BASE_URL": ""}, "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
        ("ollama:m", {"OPENAI_API_KEY": "k"}, "http://127.0.0.1:11434/v1", None),
        ("ollama:m", {"OLLAMA_HOST": "0.0.0.0"}, "http://127.0.0.1:11434/v1", None),
        ("ollama:m", {"OLLAMA_HOST": ":8000"}, "http://127.0.0.1:8000/v1", None),
        ("ollama:m", {"OLLAMA_HOST": "[::1]"}, "http://[::1]:11434/v1", None),
        ("ollama:m", {"OLLAMA_HOST": "https://gpu/ollama/v1/"}, "https://gpu/ollama/v1", None),
    ],
)
def test_the_shorthand_follows_the_providers_usual_variables(monkeypatch, name, environment, url, key):
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    chosen = choose(f"{name}:8b", {})
    assert (chosen.model, chosen.base_url, chosen.api_key_env) == ("m:8b", url, key)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        (None, "OPENAI_API_KEY"),
        ("https://api.openai.com/v1/", "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.example/v1", None),
        ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
        ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    ],
)
def test_a_table_gets_the_usual_key_only_at_the_provider_that_issued_it(monkeypatch, url, key):
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:1/v1")
    chosen = choose("mine", {"mine": ModelSettings(api="openai-responses", model="m", base_url=url)})
    assert (chosen.base_url, chosen.api_key_env) == (url or "https://api.openai.com/v1", key)


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/"])
def test_an_anthropic_address_works_with_or_without_its_version(provider, monkeypatch, ending):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url.removesuffix("/v1") + ending)
    assert Conversation(choose("anthropic:m", {})).user("Hi").ask().said.text == "Hello there."


@pytest.mark.parametrize(
    ("name", "tables", "code", "words"),
    [
        ("default", [], "missing_model", "--model openai:NAME"),
        ("fsat", ["fast"], "unknown_model", "Did you mean 'fast'"),
        ("antropic:m", [], "unknown_model", "Did you mean 'anthropic:m'"),
        ("openai:", [], "unknown_model", "names no model"),
        ("openai:m", [], "invalid_base_url", "OPENAI_BASE_URL"),
    ],
)
def test_a_model_that_cannot_be_chosen_says_how_to_name_one(monkeypatch, name, tables, code, words):
    monkeypatch.setenv("OPENAI_BASE_URL", "localhost:8000")
    with pytest.raises(Invalid, match=words) as refusal:
        choose(name, dict.fromkeys(tables, ModelSettings(api="scripted")))
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("api", "lines", "words"),
    [
        ("openai-chat", "thinking = 2000", "give an effort"),
        ("anthropic", "thinking = 500", "at least 1024"),
        ("anthropic", "thinking = 2000\nmax_output_tokens = 2000", "less than max_output_tokens"),
        ("anthropic", 'thinking = "minimal"', "its least"),
        ("anthropic", "temperature = 0", "put it in options"),
        ("anthropic", "background = true", "openai-responses"),
        ("openai-chat", "options = { messages = [] }", "may not set messages"),
        ("openai-chat", "options = { n = 2 }", "may not set n"),
        ("openai-chat", "max_output_tokens = 5\noptions = { max_tokens = 9 }", "may not set max_tokens"),
        ("openai-responses", "options = { store = true }", "may not set store"),
        ("openai-chat", "options = { since = 2026-01-01 }", "in quotes"),
    ],
)
def test_settings_that_an_api_cannot_take_are_refused_before_any_call(api, lines, words):
    with pytest.raises(Invalid, match=words):
        parse_settings(f'[models.default]\napi = "{api}"\nmodel = "m"\n{lines}', "counterfoil.toml")

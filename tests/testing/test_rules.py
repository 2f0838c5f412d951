"""Each rule refuses a request that breaks it, and accepts the same request once it is put right."""

import httpx2
import pytest

from counterfoil.kernel.errors import Invalid
from counterfoil.testing import LoopbackProvider
from tests.testing.wire import EMPTY, HI, PATHS, assistant, called, exchange, output, post, result, tool, user

TEXT = {"type": "string"}
OPENAI = ("chat", "responses")


def record(count=1, field=TEXT, required=True):
    properties = {f"p{number}": field for number in range(count)}
    closed = {"type": "object", "properties": properties, "additionalProperties": False}
    return closed | {"required": list(properties) if required else []}


def offering(api, *arguments, **fields):
    return {"tools": [tool(api, *arguments, **fields)]}


def after_hi(*history):
    return {"history": [HI, *history]}


def case(api, rule, words, wrong, right=None, provider=None):
    return pytest.param(provider, api, rule, words, wrong, right or {}, id=f"{provider or api}-{rule}-{words}")


def schema_cases():
    pair = record(field={"type": "array", "prefixItems": [TEXT, TEXT]})
    listed = record(field={"type": "array", "items": TEXT})
    for api in PATHS:
        yield case(api, "tool_name", "pattern", offering(api, name="a.b"), offering(api, name="a_b"))
        yield case(api, "tool_schema", "top level", offering(api, EMPTY | {"anyOf": [EMPTY]}), offering(api))
        yield case(api, "tool_schema", "type", offering(api, {"properties": {}}), offering(api))
        opened = record() | {"additionalProperties": True}
        yield case(api, "output_format", "additionalProperties", output(api, opened), output(api, record()))
    for api in OPENAI:
        yield case(api, "tool_name", "too long", offering(api, name="a" * 65), offering(api, name="a" * 64))
        yield case(api, "tool_schema", "missing properties", offering(api, {"type": "object"}), offering(api))
        yield case(api, "tool_schema", "missing items", offering(api, pair), offering(api, listed))
        optional = record(required=False)
        yield case(api, "tool_schema", "'p0'", offering(api, optional, strict=True), offering(api, optional))
        yield case(api, "output_format", "'p0'", output(api, optional), output(api, record()))
        yield case(api, "output_format", "got 'type", output(api, TEXT), output(api, record()))
        yield case(api, "output_format", "not permitted", output(api, record(field={"oneOf": [TEXT]})))
    many = [tool("chat", name=f"f{number}") for number in range(129)]
    yield case("chat", "tool_count", "128", {"tools": many}, {"tools": many[1:]})
    loose = {"response_format": {"type": "json_object"}}
    yield case("chat", "output_format", "the word 'json'", loose, loose | {"history": [user("In JSON")]})
    yield case("messages", "tool_name", "unique", {"tools": [tool("messages")] * 2}, offering("messages"))
    for words, wrong, right in [
        ("optional parameters (25)", record(25, required=False), record(24, required=False)),
        ("union types", record(17, {"type": ["string", "null"]}), record(16, {"type": ["string", "null"]})),
        ("minimum", record(1, {"type": "integer", "minimum": 1}), record(1, {"type": "integer"})),
    ]:
        yield case("messages", "output_format", words, output("messages", wrong), output("messages", right))
    enforced, tools = output("chat", record()), offering("chat")
    yield case("chat", "output_format", "unavailable", enforced, provider="deepseek")
    yield case("chat", "output_format", "json mode", enforced | tools, enforced, "groq")
    both = enforced | tools
    yield case("chat", "output_format", "mime", both | {"model": "gemini-2.5-pro"}, both, "gemini")
    yield case("chat", "tool_schema", "items: missing", offering("chat", pair), offering("chat", listed), "gemini")
    yield case("chat", "tool_name", "start with", offering("chat", name="1f"), tools, "vertex")


def history_cases():
    for api in PATHS:
        whole = after_hi(*exchange(api))
        yield case(api, "paired_calls", "call_1", after_hi(called(api, "call_1"), HI), whole)
        yield case(api, "paired_calls", "tool", after_hi(result(api)), whole)
        yield case(api, "empty_content", "e", {"history": []})
    for api in ("chat", "messages"):
        whole = after_hi(*exchange(api))
        yield case(api, "paired_calls", "tool_", after_hi(called(api), HI, result(api)), whole)
        yield case(api, "unique_ids", "id", after_hi(*exchange(api), result(api)), whole)
    yield case("chat", "empty_content", "null", after_hi(assistant(None), HI), after_hi(assistant(""), HI))
    yield case("chat", "empty_content", "tool_calls", after_hi(assistant("", tool_calls=[]), HI))
    named = assistant("Hello", id="msg_1")
    yield case("responses", "unique_ids", "msg_1", after_hi(named, named), after_hi(named))
    wrong, right = (after_hi(*exchange("responses", "a" * size)) for size in (65, 64))
    yield case("responses", "call_id", "too long", wrong, right)
    once = exchange("messages")
    yield case("messages", "unique_ids", "unique", after_hi(*once, *once), after_hi(*once, *exchange("messages", "b")))
    yield case("messages", "call_id", "pattern", after_hi(*exchange("messages", "a:1")), after_hi(*once))
    yield case("messages", "role_order", "first message", {"history": once}, after_hi(HI, *once, HI))
    yield case("messages", "role_order", '"tool"', after_hi(result("chat")))
    yield case("messages", "empty_content", "non-empty", after_hi(assistant(""), HI), after_hi(assistant("")))
    yield case("messages", "empty_content", "whitespace", {"history": [user(" ")]})
    wrong, right = (after_hi(once[0], result("messages", text="", is_error=failed)) for failed in (True, False))
    yield case("messages", "empty_content", "is_error", wrong, right)
    listed = assistant([once[0]["content"][0] | {"input": []}])
    yield case("messages", "call_arguments", "dictionary", after_hi(listed, once[1]), after_hi(*once))
    once = exchange("chat")
    yield case("chat", "role_order", "function call turn", {"history": [*once, HI]}, after_hi(*once, HI), "gemini")
    yield case("chat", "empty_content", "not specified", {"history": [user("")]}, provider="gemini")
    yield case("chat", "call_id", "length of 9", after_hi(*once), after_hi(*exchange("chat", "abcDEF123")), "mistral")
    yield case("chat", "role_order", "last role", after_hi(assistant("Hello")), provider="mistral")
    system = {"role": "system", "content": "Be brief."}
    yield case("chat", "role_order", "'system'", after_hi(assistant("Hello"), system, HI), provider="mistral")
    yield case("chat", "empty_content", "not none", after_hi(assistant(""), HI), provider="mistral")


def parameter_cases():
    def gpt(version, **fields):
        return offering("chat") | {"model": f"gpt-{version}", **fields}

    def budget(tokens, **fields):
        return {"thinking": {"type": "enabled", "budget_tokens": tokens}, **fields}

    rule = "tools_with_reasoning"
    yield case("chat", rule, "gpt-6-sol", gpt("6-sol"), gpt("6-sol", reasoning_effort="none"))
    yield case("chat", rule, "gpt-5.6", gpt("5.6"), gpt("5.6", tools=[]), "azure")
    for version in ("5.4", "5.5"):
        yield case("chat", rule, f"gpt-{version}", gpt(version, reasoning_effort="low"), gpt(version))
    yield case("chat", "parameter", "'max_tokens'", gpt("5", max_tokens=9), gpt("5", max_completion_tokens=9))
    yield case("chat", "parameter", "temperature", gpt("5", temperature=0), gpt("5.2", temperature=0))
    yield case("responses", "parameter", ">= 16", {"max_output_tokens": 15}, {"max_output_tokens": 16})
    yield case("messages", "parameter", "1024", budget(1023), budget(1024))
    yield case("messages", "parameter", "greater than `thinking", budget(2000), budget(1999))
    yield case("messages", "parameter", "set to 1", budget(1024, temperature=0), {"temperature": 0})
    old, new = {"model": "claude-haiku-4-5"}, {"model": "claude-opus-5-5"}
    for words, fields in [
        ("type.enabled", budget(1024)),
        ("type.disabled", {"thinking": {"type": "disabled"}}),
        ("deprecated", {"temperature": 0}),
    ]:
        yield case("messages", "parameter", words, new | fields, old | fields)
    wrong, right = after_hi(assistant("Hello", reasoning_content="Hmm"), HI), after_hi(assistant("Hello"), HI)
    yield case("chat", "parameter", "unsupported", wrong, right, "groq")
    yield case("chat", "parameter", "Extra inputs", wrong, right, "mistral")
    yield case("chat", "parameter", "max_completion", {"max_completion_tokens": 9}, {"max_tokens": 9}, "mistral")


@pytest.mark.parametrize(
    ("name", "api", "rule", "words", "wrong", "right"), [*schema_cases(), *history_cases(), *parameter_cases()]
)
def test_a_rule(name, api, rule, words, wrong, right):
    with LoopbackProvider(provider=name) as provider:
        refused, accepted = post(provider, api, **wrong), post(provider, api, **right)
        provider.strict = False
        tolerated = post(provider, api, **wrong)

    (refusal,) = provider.refusals
    assert (refusal.rule, refusal.request) == (rule, provider.requests[0])
    assert words in refusal.message
    assert (refused.is_client_error, accepted.status_code, tolerated.status_code) == (True, 200, 200)


@pytest.mark.parametrize(
    ("name", "api", "model", "counts_output", "words"),
    [
        (None, "chat", "m", True, '"code":"context_length_exceeded"'),
        (None, "responses", "m", False, "exceeds the context window"),
        (None, "messages", "m", False, '{"type":"error","error":{"type":"invalid_request_error","message":"prompt is'),
        (None, "messages", "claude-opus-4-1", True, "prompt is too long"),
        ("bedrock", "messages", "m", False, "Input is too long"),
        ("gemini", "chat", "m", False, '[{"error":{"code":400,"message":"The input token count'),
        ("openrouter", "chat", "m", True, '{"error":{"message":"This endpoint\'s maximum context length is 100'),
        ("groq", "chat", "m", True, "reduce the length of the messages"),
        ("deepseek", "chat", "m", True, "maximum context length is 100"),
        ("mistral", "chat", "m", False, '{"object":"error","message":"Prompt contains'),
    ],
)
def test_a_request_must_fit_the_context_window(name, api, model, counts_output, words):
    def ask(size, limit):
        limited = {"max_output_tokens" if api == "responses" else "max_tokens": limit}
        return post(provider, api, [user("x" * size)], model=model, **limited)

    with LoopbackProvider(provider=name, context_window=100) as provider:
        assert ask(100, 20).status_code == 200
        assert words in ask(400, 20).text
        assert ask(100, 90).status_code == (400 if counts_output else 200)

    assert {refusal.rule for refusal in provider.refusals} == {"context_length"}


def test_ollama_cuts_the_oldest_messages_and_reports_only_the_tokens_that_it_kept():
    history = [{"role": "system", "content": "Be brief."}, user("x" * 400), assistant("Seen."), HI]
    with LoopbackProvider(lambda seen: f"{seen.system}|{seen.text}", provider="ollama", context_window=100) as provider:
        cut = post(provider, "chat", history).json()
        alone = post(provider, "chat", [user("x" * 900)]).json()
        loaded = httpx2.get(provider.url.replace("/v1", "/api/ps"), trust_env=False).json()

    assert loaded == {"models": [{"name": "m", "context_length": 100}]}
    assert cut["choices"][0]["message"]["content"] == "Be brief.|Seen.\nHi"
    assert cut["usage"]["prompt_tokens"] < 50
    assert alone["usage"]["prompt_tokens"] == 100
    assert provider.requests[0].json["messages"] == history
    assert [refusal.rule for refusal in provider.refusals] == ["context_length"] * 2


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("history", [[3], [{"role": "user", "content": [{}]}]])
def test_a_request_in_no_known_form_is_refused(api, history):
    with LoopbackProvider() as provider:
        assert post(provider, api, history).status_code == 400
    assert provider.refusals[0].rule == "malformed"


def test_an_unknown_provider_is_named_with_the_known_ones():
    with pytest.raises(Invalid, match="grok") as raised:
        LoopbackProvider(provider="grok")
    assert "groq" in raised.value.hint

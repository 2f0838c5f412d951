"""The official SDKs are the judge of what we send, and of how we read what comes back."""

import json
import types
import typing
from collections.abc import Iterable, Sequence
from functools import cache

import anthropic
import openai
import pytest
import typing_extensions
from anthropic.types.message_create_params import MessageCreateParams
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.responses.response_create_params import ResponseCreateParams

from counterfoil.models.contract import AssistantMessage, ProposedCall
from counterfoil.project.model_settings import ModelSettings
from counterfoil.testing.script import call, say, together
from tests.models.conversation import APIS, CITY, WEATHER, Conversation, recorded

REQUEST_TYPES = {
    "openai-chat": CompletionCreateParams,
    "openai-responses": ResponseCreateParams,
    "anthropic": MessageCreateParams,
}


@cache
def fields_of(typed_dict):
    hints = typing_extensions.get_type_hints(typed_dict, include_extras=True)
    return hints, {key for key, hint in hints.items() if typing.get_origin(hint) is typing.Required}


def fits(value, hint):
    """Whether JSON fits a type, with no unknown key at any depth. Pydantic would leave iterables unchecked."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if typing_extensions.is_typeddict(hint):
        hints, required = fields_of(hint)
        known = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return known and all(fits(item, hints[key]) for key, item in value.items())
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return any(value == option and type(value) is type(option) for option in arguments)
    if origin in (list, Iterable, Sequence):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    return isinstance(value, int | float if hint is float else hint)


def every_kind_of_turn(provider, api, stream):
    # OpenAI's chat API never sends thinking, so its types have no place for what other servers send and expect back.
    thinking = {} if api == "openai-chat" else {"thinking": "Let me see."}
    turns = iter(
        [
            thinking | together(say("Checking."), call("get_weather", city="Oslo"), call("get_weather", city="Rome")),
            {"calls": [{"name": "get weather", "arguments": '{"city": ', "id": ""}], "stop": "length"},
            thinking,
            thinking | say('{"city": "Oslo"}'),
            "Goodbye.",
        ]
    )
    provider.script = lambda _: next(turns)
    settings = ModelSettings(api=api, model="m", base_url=provider.url, stream=stream, thinking="high")
    talk = Conversation(settings, output_schema=CITY).user("Where is it warm?")
    for _ in range(5):
        if calls := talk.ask().said.calls:
            talk.results(calls)
        talk.user("Go on.").user("Please.")
    foreign = AssistantMessage("From elsewhere.", (ProposedCall("other", "knowledge.search", "{broken"),))
    talk.messages.append(talk.wire.write(foreign))
    return json.loads(talk.results(foreign.calls).body)


def test_the_sdk_types_accept_a_history_with_every_kind_of_turn(provider, api, stream):
    request = every_kind_of_turn(provider, api, stream)
    assert fits(request, REQUEST_TYPES[api])

    history = request.get("messages") or request["input"]
    for message in history:
        innermost = message["content"][-1] if isinstance(message.get("content"), list) else message
        innermost["stray"] = 1
        assert not fits(request, REQUEST_TYPES[api])
        del innermost["stray"]


@pytest.mark.parametrize(
    ("api", "settings", "expected"),
    [
        ("openai-chat", {"max_output_tokens": 9, "temperature": 0}, {"max_completion_tokens": 9, "temperature": 0}),
        ("openai-chat", {"max_output_tokens": 9, "base_url": "http://127.0.0.1/v1"}, {"max_tokens": 9}),
        ("openai-chat", {"thinking": "none", "options": {"seed": 1}}, {"reasoning_effort": "none", "seed": 1}),
        ("openai-chat", {}, {"stream": True, "stream_options": {"include_usage": True}, "tools": None}),
        ("openai-responses", {"max_output_tokens": 99}, {"max_output_tokens": 99, "store": False}),
        ("openai-responses", {"background": True}, {"background": True, "store": True, "instructions": None}),
        (
            "openai-responses",
            {"thinking": "low", "options": {"reasoning": {"summary": "auto", "effort": "max"}}},
            {"reasoning": {"summary": "auto", "effort": "low"}, "include": ["reasoning.encrypted_content"]},
        ),
        ("anthropic", {}, {"cache_control": {"type": "ephemeral"}, "max_tokens": 8192, "system": None}),
        ("anthropic", {"cache": False, "stream": False}, {"cache_control": None, "stream": False}),
        ("anthropic", {"thinking": 2000}, {"thinking": {"type": "enabled", "budget_tokens": 2000}}),
        ("anthropic", {"thinking": "max"}, {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}),
        ("anthropic", {"thinking": "none"}, {"thinking": {"type": "disabled"}}),
    ],
)
def test_each_setting_reaches_the_field_that_the_sdk_has_for_it(api, settings, expected):
    request = json.loads(Conversation(ModelSettings(api=api, model="m", **settings), "", ()).user("Hi").body)
    assert {key: request.get(key) for key in expected} == expected
    assert fits(request, REQUEST_TYPES[api])


def read_by_sdk(url, api):
    """Text, calls, and tokens in and out, as the SDK's own accumulator has them."""
    hello = [{"role": "user", "content": "Hello"}]
    if api == "anthropic":
        with (
            anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="none", max_retries=0) as client,
            client.messages.stream(model="m", max_tokens=99, messages=hello) as events,
        ):
            message = events.get_final_message()
        usage = message.usage
        read = usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        text = "".join(block.text for block in message.content if block.type == "text")
        return (
            text,
            [(b.id, b.name, b.input) for b in message.content if b.type == "tool_use"],
            read,
            usage.output_tokens,
        )
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        if api == "openai-responses":
            with client.responses.stream(model="m", input=hello) as events:
                response = events.get_final_response()
            calls = [(i.call_id, i.name, json.loads(i.arguments)) for i in response.output if i.type == "function_call"]
            return response.output_text, calls, response.usage.input_tokens, response.usage.output_tokens
        with client.chat.completions.stream(
            model="m", messages=hello, stream_options={"include_usage": True}
        ) as events:
            completion = events.get_final_completion()
    message, usage = completion.choices[0].message, completion.usage
    calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
    return message.content or "", calls, usage.prompt_tokens, usage.completion_tokens


def read_by_us(url, api):
    reply = Conversation.at(url, api).ask()
    calls = [(each.id, each.name, json.loads(each.arguments)) for each in reply.said.calls]
    return reply.said.text, calls, reply.usage.input, reply.usage.output


def test_the_sdk_reads_a_stream_of_thinking_text_and_parallel_calls_as_we_do(provider, api):
    item = together(say('Line one\n"東京" \u2028🌧'), call(WEATHER.name, city="Oslo"), call(WEATHER.name, city="a}{b"))
    provider.script = [item | {"thinking": "Hmm.", "usage": {"input": 90, "output": 9, "cache_read": 50}}]
    ours = read_by_us(provider.url, api)
    assert ours == read_by_sdk(provider.url, api)
    assert len(ours[1]) == 2


# llama.cpp's Responses text events have no content_index, without which the SDK's accumulator raises.
@pytest.mark.parametrize(
    ("api", "name"), [*((api, "call") for api in APIS), ("openai-chat", "text"), ("anthropic", "text")]
)
def test_the_sdk_reads_a_real_models_stream_as_we_do(provider, api, name):
    provider.fail_next(*[recorded(api, name, stream=True)] * 2)
    assert read_by_us(provider.url, api) == read_by_sdk(provider.url, api)

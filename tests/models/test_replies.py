import json

import pytest

from counterfoil.models.contract import AssistantMessage, ProposedCall, Usage
from counterfoil.models.formats.registry import wire_for
from counterfoil.project.model_settings import ModelSettings
from counterfoil.testing.script import call, say, together
from tests.models.conversation import Conversation, recoverable, sse


def test_a_conversation_with_parallel_calls_sends_exactly_its_bytes(provider, api, stream):
    usage = {"input": 100, "output": 20, "cache_read": 60, "cache_write": 30}
    provider.script = [
        together(say("Checking 東京 🌧."), call("get_weather", city="東京"), call("get_weather", city="Oslo")),
        {"text": "Sunny in both.", "usage": usage},
    ]
    talk = Conversation.at(provider.url, api, stream=stream)

    first = talk.ask()
    assert (first.stop, first.request_id) == ("tool_calls", "req_1")
    assert "".join(talk.heard) == first.said.text == "Checking 東京 🌧."
    assert len(talk.heard) == (3 if stream else 1)
    assert [json.loads(each.arguments) for each in first.said.calls] == [{"city": "東京"}, {"city": "Oslo"}]
    assert talk.wire.read(first.fragment) == first.said

    body = talk.results(first.said.calls).body
    second = talk.ask()
    assert (second.said, second.stop, second.usage) == (AssistantMessage("Sunny in both."), "end", Usage(**usage))
    assert provider.requests[1].body == body


def test_repeated_missing_and_odd_call_ids_are_replaced_in_the_fragment_too(provider, api, stream):
    given = ["same", "same", "", "functions.get_weather:0", "x" * 65, "earlier", "call_3"]
    provider.script = [
        {"calls": [{"name": "get_weather", "arguments": {"n": n}, "id": i} for n, i in enumerate(given)]}
    ]
    talk = Conversation.at(provider.url, api, stream=stream)
    talk.taken_ids = {"earlier"}

    reply = talk.ask()

    ids = [each.id for each in reply.said.calls]
    assert ids[0] == "same"
    assert len(set(ids) - {"earlier"}) == len(given)
    assert all(each.startswith("call_") for each in ids[1:])
    assert [json.loads(each.arguments)["n"] for each in reply.said.calls] == list(range(len(given)))
    assert talk.wire.read(reply.fragment) == reply.said


@pytest.mark.parametrize(
    "written", ['{"city": "Os', "[1]", "{'city': 1}", '{"a": NaN}', '{"a":1,"a":2}', r'{"a":"\ud800"}']
)
def test_broken_arguments_mark_only_their_own_call_and_never_reach_the_history(provider, api, stream, written):
    provider.script = [{"calls": [{"name": "get_weather", "arguments": written}, {"name": "get_weather"}]}]
    talk = Conversation.at(provider.url, api, stream=stream)

    reply = talk.ask()

    broken, sound = reply.said.calls
    assert "arguments" in broken.problem
    assert (broken.arguments, sound.problem) == ("{}", None)
    assert talk.wire.read(reply.fragment) == recoverable(reply)


def test_no_argument_text_means_no_arguments(provider, api, stream):
    provider.script = [{"calls": [{"name": "now", "arguments": "", "id": "a"}]}]
    assert Conversation.at(provider.url, api, stream=stream).ask().said.calls == (ProposedCall("a", "now", "{}"),)


@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_no_call_of_an_unfinished_reply_may_run(provider, api, stream, stop):
    calls = [{"name": "refund", "arguments": {"amount": 4}}, {"name": "refund", "arguments": '{"amount": 4'}]
    provider.script = [{"calls": calls, "stop": stop}]

    reply = Conversation.at(provider.url, api, stream=stream).ask()

    assert reply.stop == stop
    assert ["not run" in each.problem for each in reply.said.calls] == [True, True]


def test_a_name_that_providers_refuse_is_made_plain_and_does_not_run(provider, api):
    provider.script = [call("knowledge.search")]
    (proposed,) = Conversation.at(provider.url, api).ask().said.calls
    assert proposed.name == "knowledge_search"
    assert "No tool has that name" in proposed.problem


@pytest.mark.parametrize("item", [{}, {"thinking": "Hmm", "stop": "length"}])
def test_an_empty_reply_reads_back_as_empty_and_leaves_a_message(provider, api, stream, item):
    provider.script = [item]
    talk = Conversation.at(provider.url, api, stream=stream)

    reply = talk.ask()

    assert reply.said == talk.wire.read(reply.fragment) == AssistantMessage("")
    message = json.loads(reply.fragment)
    assert (message["role"], message["content"]) == ("assistant", "(no reply)" if api == "anthropic" else "")


def test_thinking_is_replayed_unchanged_and_is_not_part_of_the_text(provider, api, stream):
    provider.script = [{"thinking": "They want weather.", **call("get_weather", city="Oslo")}]
    talk = Conversation.at(provider.url, api, stream=stream)

    reply = talk.ask()

    assert (reply.said.text, talk.heard) == ("", [])
    first = json.loads(b"[" + reply.fragment + b"]")[0]
    if api == "anthropic":
        assert first["content"][0]["thinking"] == "They want weather."
    elif api == "openai-responses":
        assert first["summary"][0]["text"] == "They want weather."
    else:
        assert first["reasoning_content"] == "They want weather."
    talk.results(reply.said.calls).ask()
    assert provider.refusals == []


def test_a_lone_surrogate_never_goes_back_to_the_provider(provider, api, stream):
    provider.script = [{"text": "a\ud83db", "thinking": "\udc00"}]
    talk = Conversation.at(provider.url, api, stream=stream)

    reply = talk.ask()

    assert reply.said.text == "".join(talk.heard) == "a\ufffdb"
    assert b"\\ud" not in reply.fragment + talk.wire.envelope(talk.settings, "\ud800", (), None)[0]


def test_a_character_split_between_two_events_is_heard_whole(provider, api):
    provider.script = ["a\ud83c\udf27bc"]
    talk = Conversation.at(provider.url, api)
    assert talk.ask().said.text == "".join(talk.heard) == "a🌧bc"


def test_unreported_usage_is_none_rather_than_free(provider, api, stream):
    provider.script = [{"text": "Hi", "usage": None}]
    assert Conversation.at(provider.url, api, stream=stream).ask().usage is None


def test_a_reply_is_read_whether_or_not_the_server_honours_stream(provider, api, stream):
    talk = Conversation.at(provider.url, api, stream=stream)
    talk.head = Conversation.at(provider.url, api, stream=not stream).head
    assert talk.ask().said.text == "".join(talk.heard) == "Hello there."


@pytest.mark.parametrize(
    "said",
    [
        AssistantMessage(""),
        AssistantMessage("(no reply)"),
        AssistantMessage("Hi", (ProposedCall("a", "f", '{"n":12345678901234567890}'),)),
    ],
)
def test_what_is_written_for_another_api_reads_back(api, said):
    wire = wire_for(ModelSettings(api=api, model="m"))
    assert wire.read(wire.write(said)) == said


def test_streamed_thinking_goes_back_as_the_sdks_would_send_it(provider):
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    output = [thought | {"encrypted_content": "other"}, {"type": "message", "content": "Hi"}]
    done = {"type": "response.output_item.done", "item": thought | {"encrypted_content": "whole"}}
    provider.fail_next(sse(done, {"type": "response.completed", "response": {"output": output}}))
    assert b'"encrypted_content":"whole"' in Conversation.at(provider.url, "openai-responses").ask().fragment

    provider.fail_next(
        sse(
            {"type": "content_block_start", "content_block": {"type": "thinking", "signature": "early"}},
            {"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": "whole"}},
            {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": "Hi"}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
            {"type": "message_stop"},
        )
    )
    assert b'"signature":"whole"' in Conversation.at(provider.url, "anthropic").ask().fragment

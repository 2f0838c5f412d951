"""The official SDKs hold a conversation with the provider, and then tamper with the thinking that they send back."""

import re

import anthropic
import httpx2
import openai
import pytest

from counterfoil.testing import LoopbackProvider, call, say, together
from tests.testing.wire import HI, assistant, result, tool, user

THINKS = {"thinking": "It is due.", **together(say("Paying."), call("pay", to="Ann"))}


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(trust_env=False) as client:
        yield client


@pytest.fixture
def provider():
    with LoopbackProvider(lambda _: THINKS) as provider:
        yield provider


@pytest.fixture
def gpt(provider, http):
    return openai.OpenAI(base_url=provider.url, api_key="k", http_client=http)


class Claude:
    """A conversation in which the model has thought and made a call three times."""

    def __init__(self, provider, http, model="m"):
        self.client = anthropic.Anthropic(base_url=provider.url.removesuffix("/v1"), api_key="k", http_client=http)
        self.fields = {"model": model, "max_tokens": 99, "system": "Be brief.", "tools": [tool("messages")]}
        self.history = [HI]
        for _ in range(3):
            self.ask()

    def ask(self):
        with self.client.messages.stream(messages=self.history, **self.fields) as stream:
            blocks = [block.to_dict() for block in stream.get_final_message().content]
        self.history += [assistant(blocks), result("messages", blocks[-1]["id"])]

    def forget(self, *turns):
        for turn in turns:
            del self.history[1 + 2 * turn]["content"][0]


EDITS = {
    "system": lambda talk: talk.fields.update(system="Be kind."),
    "tools": lambda talk: talk.fields.update(tools=[]),
    "prompt": lambda talk: talk.history.__setitem__(0, user("Hello")),
    "result": lambda talk: talk.history[2]["content"][0].update(content="[shortened]"),
    "cut": lambda talk: talk.history.__delitem__(slice(1, 3)),
    "gap": lambda talk: talk.forget(1),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("model", ["m", "eu.anthropic.claude-opus-5-5"])
def test_a_block_is_refused_once_what_came_before_it_has_changed(provider, http, model, edit):
    talk = Claude(provider, http, model)
    EDITS[edit](talk)

    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        talk.ask()

    for message in talk.history[1::2]:
        message["content"] = message["content"][-2:]
    talk.ask()
    talk.ask()
    assert [refusal.rule for refusal in provider.refusals] == ["thinking_prefix"]


@pytest.mark.parametrize(
    "change",
    [
        lambda talk: talk.forget(0, 1),
        lambda talk: talk.forget(1, 2),
        lambda talk: talk.history[-1]["content"][0].update(content="[shortened]"),
        lambda talk: talk.history[2]["content"][0].update(cache_control={"type": "ephemeral"}),
        lambda talk: talk.fields.update(max_tokens=9, system=[{"type": "text", "text": "Be brief."}]),
        lambda talk: talk.fields.update(
            system="Be kind.",
            thinking={"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
        ),
    ],
    ids=["oldest blocks", "newest blocks", "after the last block", "cache mark", "settings", "drop_block"],
)
def test_other_changes_leave_the_blocks_valid(provider, http, change):
    talk = Claude(provider, http)
    change(talk)
    talk.ask()
    talk.ask()
    assert provider.refusals == []


def test_a_block_cannot_be_put_back_before_one_that_was_made_without_it(provider, http):
    talk = Claude(provider, http)
    last = talk.history[-2]["content"]
    block = last.pop(0)
    talk.ask()
    last.insert(0, block)
    with pytest.raises(anthropic.BadRequestError, match=r"messages\.7\.content\.0: .* different conversation"):
        talk.ask()


def test_a_history_is_good_for_another_server(provider, http):
    talk = Claude(provider, http)
    with LoopbackProvider(lambda _: THINKS) as second:
        talk.client.base_url = second.url.removesuffix("/v1")
        talk.ask()
    assert (len(second.requests), second.refusals) == (1, [])


@pytest.mark.parametrize("damage", [{"thinking": "It is not due."}, {"signature": ""}, {"signature": "loopback.1"}])
def test_an_older_claude_checks_the_signature_but_not_the_prefix(provider, http, damage):
    talk = Claude(provider, http, "claude-opus-5")
    EDITS["system"](talk)
    talk.ask()

    talk.history[1]["content"][0] |= damage
    with pytest.raises(anthropic.BadRequestError, match="Invalid `signature`"):
        talk.ask()


def test_another_models_block_is_dropped_by_claude_and_refused_by_a_made_up_model(provider, http):
    talk = Claude(provider, http)
    talk.fields["model"] = "other"
    with pytest.raises(anthropic.BadRequestError, match="Invalid `signature`"):
        talk.ask()

    talk.fields["model"] = "claude-opus-5-5"
    talk.ask()
    talk.ask()
    assert [refusal.rule for refusal in provider.refusals] == ["thinking_signature"]


def test_a_message_cannot_end_in_thinking(provider, http):
    talk = Claude(provider, http)
    talk.history[1:] = [assistant(talk.history[1]["content"][:1]), HI]
    with pytest.raises(anthropic.BadRequestError, match="final block"):
        talk.ask()


def without(item, key):
    return {name: value for name, value in item.items() if name != key}


def test_reasoning_and_the_items_that_it_led_to_come_back_together(gpt):
    def send(*items, model="m"):
        return gpt.responses.create(model=model, store=False, input=[HI, *items])

    reasoning, message, made = (item.to_dict() for item in send().output)
    answer = result("responses", made["call_id"])
    send(reasoning, message, made, answer)
    send(without(message, "id"), without(made, "id"), answer)

    with pytest.raises(openai.BadRequestError, match="without its required 'reasoning' item"):
        send(made, answer)
    with pytest.raises(openai.BadRequestError, match="without its required following item"):
        send(reasoning, without(made, "id"), answer)
    with pytest.raises(openai.NotFoundError, match="not persisted"):
        send(without(reasoning, "encrypted_content"), message, made, answer)
    with pytest.raises(openai.BadRequestError, match="could not be verified") as raised:
        send(reasoning, message, made, answer, model="other")
    assert raised.value.code == "invalid_encrypted_content"


def chat(gpt, *history, model="m"):
    return gpt.chat.completions.create(model=model, messages=[HI, *history]).choices[0].message.to_dict()


@pytest.mark.parametrize(
    ("name", "field", "words", "lenient"),
    [
        ("deepseek", "reasoning_content", "must be passed back", "deepseek-chat"),
        ("openrouter", "reasoning_details", '"raw":.*reasoning details', "meta-llama/llama-4"),
        ("gemini", "extra_content", "missing a thought_signature", "gemini-2.5-pro"),
        ("vertex", "extra_content", "missing a thought_signature", "google/gemini-2.5-pro"),
    ],
)
def test_what_a_provider_adds_to_a_call_is_sent_back_until_the_user_speaks(provider, gpt, name, field, words, lenient):
    provider.provider, provider.script = name, lambda _: call("pay")
    message = chat(gpt)
    answer = result("chat", message["tool_calls"][0]["id"])
    chat(gpt, message, answer)

    del (message if field in message else message["tool_calls"][0])[field]

    with pytest.raises(openai.BadRequestError) as raised:
        chat(gpt, message, answer)
    assert re.search(words, raised.value.response.text)
    chat(gpt, message, answer, HI)
    chat(gpt, message, answer, model=lenient)


def test_gemini_refuses_another_models_signature_and_takes_its_documented_stand_in(provider, gpt):
    provider.provider = "gemini"
    message = chat(gpt)
    (made,) = message["tool_calls"]
    with pytest.raises(openai.BadRequestError):
        chat(gpt, message, result("chat", made["id"]), model="other")
    assert provider.refusals[0].message == "Corrupted thought signature."

    made["extra_content"]["google"]["thought_signature"] = "skip_thought_signature_validator"
    assert chat(gpt, message, result("chat", made["id"]), model="other")["content"] == "Paying."


def test_openrouter_streams_its_details_in_pieces(provider, gpt):
    provider.provider = "openrouter"
    chunks = gpt.chat.completions.create(model="m", messages=[HI], stream=True)

    *texts, signed = (
        each for chunk in chunks for each in chunk.choices[0].delta.to_dict().get("reasoning_details", ())
    )

    assert len(texts) > 1
    assert "".join(each["text"] for each in texts) == THINKS["thinking"]
    assert signed == chat(gpt)["reasoning_details"][-1]


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize(("name", "field"), [("groq", "reasoning"), ("ollama", "reasoning"), ("mistral", "content")])
def test_a_provider_takes_back_its_own_reply(provider, gpt, name, field):
    provider.provider = name
    message = chat(gpt)
    chat(gpt, message, result("chat", message["tool_calls"][0]["id"]))
    assert THINKS["thinking"] in str(message[field])

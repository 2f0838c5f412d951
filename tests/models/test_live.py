"""Calls to hosted providers, which cost money. docs/models.md says how to run them."""

import json
import os

import pytest

from counterfoil.models.contract import Reply
from counterfoil.models.selection import choose
from counterfoil.project.model_settings import ModelSettings
from tests.models.conversation import CITY, Conversation

pytestmark = pytest.mark.live


def hosted(api, **settings):
    vendor = api.partition("-")[0].upper()
    needed = [f"{vendor}_API_KEY", f"COUNTERFOIL_LIVE_{vendor}_MODEL"]
    if os.environ.get("COUNTERFOIL_LIVE_TESTS") != "1" or not all(map(os.environ.get, needed)):
        pytest.skip(f"needs COUNTERFOIL_LIVE_TESTS=1, {' and '.join(needed)}")
    return choose("live", {"live": ModelSettings(api=api, model=os.environ[needed[1]], **settings)})


def reply_in(talk):
    outcome = talk.ask()
    assert isinstance(outcome, Reply), outcome
    return outcome


def test_the_provider_takes_back_its_own_thinking_and_calls(api, stream):
    settings = hosted(api, stream=stream, thinking=None if api == "openai-chat" else "low")
    talk = Conversation(settings).user("Use the tool to get the weather in Oslo, then tell me.")

    first = reply_in(talk)
    assert [(call.name, call.problem) for call in first.said.calls] == [("get_weather", None)]
    assert first.request_id
    assert first.usage.output > 0

    assert "sunny" in reply_in(talk.results(first.said.calls, "Sunny")).said.text.lower()


def test_a_structured_answer_fits_its_schema(api):
    talk = Conversation(hosted(api), tools=(), output_schema=CITY).user("What is the capital of France?")
    assert json.loads(reply_in(talk).said.text) == {"city": "Paris"}


def test_an_abandoned_background_reply_is_retrieved():
    talk = Conversation(hosted("openai-responses", background=True), tools=()).user("What is the capital of France?")
    assert "Paris" in talk.retrieve(talk.abandon()).said.text

import subprocess
import sys
from datetime import date, timedelta

import pytest

from counterfoil.kernel.errors import Invalid
from counterfoil.models.contract import AssistantMessage, ProposedCall
from counterfoil.models.scripted import check_script
from counterfoil.project.model_settings import ModelSettings
from counterfoil.testing.provider import LoopbackProvider
from counterfoil.testing.script import call, say, together
from tests.models.conversation import Conversation


def scripted(script):
    return Conversation(ModelSettings(api="scripted", script=script)).user("Hi")


def test_each_item_answers_its_step_the_same_way_every_time():
    script = [together(say("On it."), call("knowledge.search", name="x")), "Done."]
    talk = scripted(script)

    first = talk.ask()

    assert first == scripted(script).ask()
    assert first.said == AssistantMessage("On it.", (ProposedCall("call_0_0", "knowledge.search", '{"name":"x"}'),))
    assert (talk.heard, talk.wire.read(first.fragment)) == (["On it."], first.said)
    second = talk.results(first.said.calls).ask()
    assert second.said == AssistantMessage("Done.")
    assert second.usage.input > first.usage.input > 0
    assert talk.ask().said.text == "This is the scripted model, and its script has no reply 3."


def test_with_no_script_it_says_so():
    assert scripted(None).ask().said.text == "This is the scripted model, and it has no script."


def test_a_second_run_in_a_thread_gets_call_ids_of_its_own():
    talk = scripted([call("f")])
    first = talk.ask()
    talk.step = 0
    assert talk.ask().said.calls[0].id != first.said.calls[0].id


def test_a_delay_is_subject_to_the_timeout():
    failure = scripted([{"text": "Late", "delay": "1h"}]).ask(timeout=timedelta(milliseconds=50))
    assert (failure.kind, failure.code) == ("lost", "provider_timeout")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ({"text": "Hi"}, "must be a list"),
        (["Hi", 3], "Reply 2 of replies.json"),
        ([{"txet": "Hi"}], "txet"),
        ([{"calls": [{"arguments": {}}]}], "calls.0.name"),
        ([{"delay": 5}], "a number and a unit"),
        ([{"usage": {"input": -1}}], "negative"),
        ([call("f", on=date(2026, 1, 1))], "such as a date"),
    ],
)
def test_a_bad_script_is_refused_with_the_place(script, words):
    with pytest.raises(Invalid, match=words):
        check_script(script, "replies.json")


def test_the_scripted_model_imports_no_http_client():
    program = """
import asyncio, sys
from counterfoil.models import client, selection
from counterfoil.project.model_settings import ModelSettings
asyncio.run(client.ask(ModelSettings(api="scripted"), b"", step=0, taken_ids=set()))
print({"httpx2", "h11", "openai", "anthropic"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_the_loopback_provider_counts_turns_since_the_user_last_spoke(provider, api):
    provider.script = [{"thinking": "Hmm", **together(say("One"), call("f"), call("f"))}, call("g"), "Three"]
    talk = Conversation.at(provider.url, api)
    for _ in range(2):
        talk.results(talk.ask().said.calls)

    assert talk.ask().said.text == "Three"
    assert talk.user("Again").ask().said.text == "One"
    assert [request.step for request in provider.requests] == [0, 1, 2, 0]


def test_an_error_in_a_loopback_script_fails_the_test_that_wrote_it():
    with pytest.raises(ZeroDivisionError), LoopbackProvider(lambda _: 1 / 0) as provider:
        failure = Conversation.at(provider.url, "openai-chat").ask()
    assert "ZeroDivisionError" in failure.message

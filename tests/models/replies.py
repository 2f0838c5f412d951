"""One reply in each API's format, and what must hold of whatever is read in its place."""

import json
import re

from counterfoil.kernel.jsontext import decode, well_formed
from counterfoil.models.contract import Failure
from counterfoil.models.scripted import Turn
from counterfoil.testing import wire_replies
from tests.models.conversation import Conversation, recoverable

RENDER = {
    "openai-chat": wire_replies.chat,
    "openai-responses": wire_replies.responses,
    "anthropic": wire_replies.messages,
}
TURN = Turn.of(
    {"thinking": "Hmm", "text": "東京 🌧\u2028ok", "calls": [{"name": "f", "arguments": {"n": 1000}}, {"name": "g"}]}
).played(0, b"")


def rendered(api):
    return RENDER[api](TURN, {"stream_options": {"include_usage": True}}, 1)


def outcome_of(provider, api, fault):
    """Ask, and check what holds of any outcome at all."""
    provider.fail_next(fault)
    talk = Conversation.at(provider.url, api)
    outcome = talk.ask()
    if isinstance(outcome, Failure):
        assert outcome.message.isprintable()
    else:
        check_fit_to_store(talk, outcome)
    return outcome


def check_fit_to_store(talk, reply):
    assert talk.wire.read(reply.fragment) == recoverable(reply)
    history = json.dumps(decode(talk.body.decode()), ensure_ascii=False)
    assert well_formed(history) == history
    ids = [call.id for call in reply.said.calls]
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", each) for each in ids)
    assert all(isinstance(decode(call.arguments), dict) for call in reply.said.calls)

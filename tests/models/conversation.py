"""A conversation held with the public entry points alone, as a run holds one."""

import asyncio
from dataclasses import replace
from pathlib import Path

from counterfoil.kernel.jsontext import encode
from counterfoil.models.client import ask, retrieve
from counterfoil.models.contract import AssistantMessage, OfferedTool, Reply
from counterfoil.models.formats.registry import wire_for
from counterfoil.project.model_settings import ModelSettings
from counterfoil.testing.provider import Status
from counterfoil.tools import event_loop

APIS = ["openai-chat", "openai-responses", "anthropic"]
WEATHER = OfferedTool(
    "get_weather",
    "Get the weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}


class Conversation:
    def __init__(self, settings, system="Be brief.", tools=(WEATHER,), output_schema=None):
        self.settings = settings
        self.wire = wire_for(settings)
        self.head, self.tail = self.wire.envelope(settings, system, tools, output_schema)
        self.messages = []
        self.taken_ids = set()
        self.step = 0
        self.heard = []

    @classmethod
    def at(cls, url, api, **settings):
        """One in which the user has just spoken."""
        return cls(ModelSettings(api=api, model="m", base_url=url, **settings)).user("Hello")

    @property
    def body(self):
        return self.head + b",".join(self.messages) + self.tail

    def user(self, text):
        return self._splice(self.wire.user(), [text])

    def results(self, calls, text="Sunny"):
        return self._splice(self.wire.results([(c.id, c.problem is not None) for c in calls]), [text] * len(calls))

    def ask(self, **options):
        return event_loop.run(self.asking(**options))

    async def asking(self, **options):
        self.heard = []
        options = {"on_text": self.heard.append} | options
        outcome = await ask(self.settings, self.body, step=self.step, taken_ids=self.taken_ids, **options)
        if isinstance(outcome, Reply):
            self.messages.append(outcome.fragment)
            self.taken_ids |= {call.id for call in outcome.said.calls}
            self.step += 1
        return outcome

    def retrieve(self, response_id, **options):
        return event_loop.run(retrieve(self.settings, response_id, taken_ids=self.taken_ids, **options))

    def abandon(self):
        """Ask for a background reply, cancel the call once it has an id, and return that."""

        async def until_acknowledged():
            ids = asyncio.Queue()
            call = asyncio.create_task(self.asking(on_response_id=ids.put))
            try:
                return await ids.get()
            finally:
                call.cancel()

        return event_loop.run(until_acknowledged())

    def _splice(self, glue, texts):
        pieces = [*map(encode, texts), b""]
        self.messages.append(b"".join(part.encode() + piece for part, piece in zip(glue, pieces, strict=True)))
        return self


def sse(*events):
    """A stream of exactly these events, for `fail_next`."""
    data = (event if isinstance(event, bytes) else encode(event) for event in events)
    return Status(200, {"content-type": "text/event-stream"}, b"".join(b"data: %s\n\n" % each for each in data))


def recoverable(reply):
    """What a reply's fragment must read back as."""
    return AssistantMessage(reply.said.text, tuple(replace(call, problem=None) for call in reply.said.calls))


def recorded(api, name, stream):
    """What llama.cpp sent, serving SmolLM2-135M-Instruct, for `fail_next`."""
    suffix, kind = ("sse", "text/event-stream") if stream else ("json", "application/json")
    return Status(200, {"content-type": kind}, (Path(__file__).parent / f"fixtures/{api}-{name}.{suffix}").read_bytes())

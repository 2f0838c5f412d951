"""OpenTelemetry spans by the GenAI conventions, made from a run's entries once they are committed.

So a span is only ever of something that is on the record, with the record's times. Each spell of driving is one trace.
"""

import json
from typing import Any
from urllib.parse import urlsplit

from counterfoil.journal.entries import PartRef
from counterfoil.journal.parts import Part
from counterfoil.kernel.errors import missing_extra
from counterfoil.models.formats.registry import wire_for
from counterfoil.project.model_settings import ModelSettings
from counterfoil.project.settings import TelemetrySettings
from counterfoil.runs.engine.runtime import Tracer
from counterfoil.runs.state import entries as e
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.writer import RunWriter
from counterfoil.store.schema import to_ticks

try:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
except ImportError:
    raise missing_extra("telemetry", "[telemetry] in counterfoil.toml") from None

EXPORT_SECONDS = 3

_RUN = "run"
_FINISH_REASONS = {
    "malformed_call": "error",
    "end": "stop",
    "tool_calls": "tool_call",
    "length": "length",
    "refusal": "content_filter",
}


class Tracing:
    def __init__(self, settings: TelemetrySettings) -> None:
        """With no endpoint, spans go to the provider that the host application has set, if it has."""
        self._content = settings.content
        self._provider = None
        if settings.endpoint:
            url = settings.endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
            self._provider = TracerProvider(resource=Resource.create({"service.name": settings.service}))
            self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, timeout=EXPORT_SECONDS)))
        self._tracer = trace.get_tracer("counterfoil", tracer_provider=self._provider)

    def tracer(self) -> Tracer:
        return _Spell(self._tracer, content=self._content)

    def close(self) -> None:
        if self._provider:
            self._provider.shutdown()


class _Spell(Tracer):
    def __init__(self, tracer: trace.Tracer, *, content: bool) -> None:
        self._tracer = tracer
        self._content = content
        self._open: dict[str | int, trace.Span] = {}
        """By `_RUN`, a call's id, or the number of a model request."""
        self._now: int | None = None

    def saw(self, writer: RunWriter) -> None:
        for recorded in writer.added:
            self._now = to_ticks(recorded.at) * 1000
            match entry := recorded.entry:
                case e.RunTaken():
                    self._taken(writer)
                case e.RunMoved():
                    facts = {"counterfoil.run.state": entry.state.value, "counterfoil.run.reason": entry.reason}
                    self._close(_RUN, facts, entry.reason if entry.state is State.FAILED else None)
                case e.ModelRequested():
                    self._requested(writer, entry)
                case e.ModelReplied():
                    self._replied(writer, entry)
                case e.ModelFailed():
                    self._close(entry.number, {}, entry.code)
                case e.CallDispatched():
                    self._dispatched(writer, entry)
                case e.CallDeferred():
                    self._close(entry.call, {"counterfoil.tool.waits_for": entry.wait})
                case e.CallUnknown():
                    self._close(entry.call, {}, f"unknown_after_{entry.cause}")
                case e.CallFinished():
                    shown = None if entry.hooks_due else self._text(writer, entry.result.text)  # A hook may replace it.
                    result = {"gen_ai.tool.call.result": shown}
                    self._close(entry.call, result, None if entry.ending == "succeeded" else "tool_error")
        for call in [writer.run.calls[key] for key in self._open if key in writer.run.calls]:
            if call.finished:  # By an event that came before its tool had returned.
                self._close(call.id, {}, None if call.stage == "succeeded" else "tool_error")

    def end(self) -> None:
        self._now = None
        for key in list(self._open):
            self._close(key, {}, "abandoned")

    def _taken(self, writer: RunWriter) -> None:
        agent = writer.manifest.agent
        facts = {
            "counterfoil.tenant": writer.run.tenant,
            "user.id": writer.run.accepted.owner,
            "gen_ai.agent.name": agent,
        }
        facts["gen_ai.provider.name"] = _provider(writer.snapshot.model) if writer.manifest.model else None
        self._begin(_RUN, writer, "invoke_agent" if agent else "invoke_workflow", agent or "tools.call", facts)

    def _requested(self, writer: RunWriter, entry: e.ModelRequested) -> None:
        model = writer.snapshot.model_of(entry.number)
        server = urlsplit(model.base_url or "")
        facts: dict[str, Any] = {
            "gen_ai.provider.name": _provider(model),
            "gen_ai.request.model": model.model,
            "gen_ai.request.max_tokens": model.max_output_tokens,
            "gen_ai.request.temperature": model.temperature,
            "server.address": server.hostname,
            "counterfoil.request.number": entry.number,
        }
        if prompt := self._text(writer, writer.run.accepted.prompt):
            self._open[_RUN].set_attribute("gen_ai.input.messages", _message("user", prompt))
        self._begin(entry.number, writer, "chat", model.model, facts, trace.SpanKind.CLIENT)

    def _replied(self, writer: RunWriter, entry: e.ModelReplied) -> None:
        reason = _FINISH_REASONS[entry.stop]
        facts: dict[str, Any] = {
            "gen_ai.response.id": entry.response_id,
            "gen_ai.response.finish_reasons": [reason],
            "gen_ai.usage.input_tokens": entry.usage.input,
            "gen_ai.usage.output_tokens": entry.usage.output,
            "gen_ai.usage.cache_read.input_tokens": entry.usage.cache_read,
            "gen_ai.usage.cache_creation.input_tokens": entry.usage.cache_write,
        }
        if fragment := self._bytes(writer, entry.message):
            said = wire_for(writer.snapshot.model_of(entry.number)).read(fragment).text
            facts["gen_ai.output.messages"] = _message("assistant", said, finish_reason=reason)
        self._close(entry.number, facts)

    def _dispatched(self, writer: RunWriter, entry: e.CallDispatched) -> None:
        call = writer.run.calls[entry.call]
        assert call.accepted is not None
        arguments = self._bytes(writer, call.accepted.arguments)
        facts = {
            "gen_ai.tool.name": call.proposal.tool,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": arguments and arguments.decode(),
            "counterfoil.tool.effect": call.accepted.effect,
        }
        self._begin(call.id, writer, "execute_tool", call.proposal.tool, facts)

    def _begin(
        self,
        key: str | int,
        writer: RunWriter,
        operation: str,
        subject: str | None,
        facts: dict[str, Any],
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> None:
        parent = trace.set_span_in_context(self._open[_RUN]) if _RUN in self._open else None
        given = _given(facts | {"gen_ai.operation.name": operation, "counterfoil.run.id": writer.run.id})
        name = f"{operation} {subject or ''}".rstrip()
        self._open[key] = self._tracer.start_span(name, parent, kind, given, start_time=self._now)

    def _close(self, key: str | int, facts: dict[str, Any], error: str | None = None) -> None:
        if span := self._open.pop(key, None):
            span.set_attributes(_given(facts | {"error.type": error}))
            if error:
                span.set_status(trace.StatusCode.ERROR)
            span.end(self._now)

    def _bytes(self, writer: RunWriter, ref: PartRef) -> bytes | None:
        """Content, if that is switched on. The transaction is over, so it is only what the driver has at hand."""
        part = writer.snapshot.parts.get(ref.part)
        return part.content if self._content and isinstance(part, Part) else None

    def _text(self, writer: RunWriter, ref: PartRef) -> str | None:
        content = self._bytes(writer, ref)
        return None if content is None else str(json.loads(content))


def _provider(model: ModelSettings) -> str:
    return model.api.partition("-")[0]


def _message(role: str, text: str, **more: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}], **more}])


def _given(facts: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if value not in (None, "")}

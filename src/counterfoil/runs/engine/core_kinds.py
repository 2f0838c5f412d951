"""The two kinds of run that need nothing more: an agent's conversation, and one tool call with no model."""

from counterfoil.runs.engine import finish
from counterfoil.runs.engine.kinds import Kind
from counterfoil.runs.engine.steps import Stop
from counterfoil.runs.storage.writer import RunWriter


class AgentKind(Kind):
    def proceed(self, writer: RunWriter) -> Stop | None:
        return finish.of_answer(writer) if writer.run.answered else None


class SingleCallKind(Kind):
    def proceed(self, writer: RunWriter) -> Stop:
        return finish.of_call(writer)

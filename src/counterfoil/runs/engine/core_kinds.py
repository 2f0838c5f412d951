"""The two kinds of run that need nothing more: an agent's conversation, and one tool call with no model."""

import threading
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from counterfoil.kernel.errors import Error
from counterfoil.project.code_settings import AgentInCode
from counterfoil.runs.engine import finish
from counterfoil.runs.engine.kinds import Kind, RunContext
from counterfoil.runs.engine.steps import MODEL, Outcome, Step, Stop
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.writer import RunWriter

VALIDATION_TIMEOUT = timedelta(minutes=1)


class AgentKind(Kind):
    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self._verdicts: dict[str, str | Stop | None] = {}
        """What the agent's output class found wrong with each answer. Another driver would ask it again."""

    def proceed(self, writer: RunWriter) -> Stop | list[Step] | None:
        if not writer.run.answered:
            return None
        manifest = writer.manifest
        agent = (
            manifest.in_code and manifest.output_schema and self.context.folder.settings().agent(manifest.agent or "")
        )
        if not (isinstance(agent, AgentInCode) and agent.check_output):
            return finish.of_answer(writer)
        if (answer := finish.json_text(writer)) not in self._verdicts:
            return [self._validation(agent.check_output, answer)]
        verdict = self._verdicts[answer]
        return verdict if isinstance(verdict, Stop) else finish.of_answer(writer, rejected=verdict)

    def _validation(self, check: Callable[[str], str | None], answer: str) -> Step:
        """Validators are the user's code, so they run on a thread and never inside a commit."""

        def record(verdict: str | Stop | None, _: RunWriter) -> None:
            self._verdicts[answer] = verdict

        def work(_: threading.Event) -> list[Outcome]:
            try:
                return [partial(record, check(answer))]
            except BaseException as error:
                return [partial(record, _validator_failed(f"raised {type(error).__name__}"))]

        return Step(MODEL, work, VALIDATION_TIMEOUT, partial(record, _validator_failed("took too long")))


def _validator_failed(how: str) -> Stop:
    hint = "Correct it, and resume the run. To reject an answer, a validator raises ValueError."
    return Stop(State.HELD, Error("validator_failed", f"A validator of the agent's output class {how}.", hint))


class SingleCallKind(Kind):
    def proceed(self, writer: RunWriter) -> Stop:
        return finish.of_call(writer)

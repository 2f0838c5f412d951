"""Runs a procedure: proposes each step's call in turn, with values from the steps before."""

from dataclasses import replace
from typing import Any

from counterfoil.kernel.contract import Record
from counterfoil.kernel.errors import Error, Invalid
from counterfoil.kernel.ids import new_id
from counterfoil.procedures import validation
from counterfoil.procedures.definition import FROM, INPUT, Definition, references, resolved
from counterfoil.procedures.validation import Operations
from counterfoil.runs.engine.call_snapshot import CallSnapshot
from counterfoil.runs.engine.kinds import Kind, RunContext
from counterfoil.runs.engine.steps import Stop
from counterfoil.runs.engine.tool_preflight import not_permitted
from counterfoil.runs.state.entries import CallProposed, Value
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.access import OWNER_GONE, owner_of
from counterfoil.runs.storage.contents import as_text
from counterfoil.runs.storage.writer import RunSnapshot, RunWriter
from counterfoil.tools.hooks import WITHHELD
from counterfoil.tools.interface import Tool, ToolError
from counterfoil.tools.policy import permits
from counterfoil.tools.schemas import Schema
from counterfoil.tools.toolbox import Changed


class Brief(Record):
    procedure: str
    definition: Definition
    input: dict[str, Any]
    expect: dict[str, Any] | None = None


class ProcedureKind(Kind):
    def __init__(self, context: RunContext, operations: Operations) -> None:
        super().__init__(context)
        self._operations = operations

    def proceed(self, writer: RunWriter) -> Stop | None:
        """The run's Nth call is the Nth step, so where it has got to is in its record and nowhere else."""
        assert writer.run.accepted.brief is not None
        brief = Brief.model_validate(writer.contents.json(writer.run.accepted.brief))
        definition, specs = brief.definition, {spec.name: spec for spec in writer.manifest.tools}
        values: dict[str, Any] = {INPUT: brief.input}
        parts: dict[str, str] = {}
        for step, call in zip(definition.steps, writer.run.calls.values(), strict=False):
            result = call.result
            assert result is not None
            text = writer.contents.json(result.text)
            if call.stage != "succeeded":
                return _failed(writer, Error(f"step_{call.stage}", f"The step {step.id} did not succeed: {text}"))
            if text == WITHHELD:
                return _failed(writer, Error("result_withheld", f"A hook withheld the result of the step {step.id}."))
            values[step.id], parts[step.id] = writer.contents.value(result), result.text.part
        if fault := validation.fault_after(definition, specs, values, next(reversed(values))):
            return _failed(writer, fault)

        def written(template: Any, value: Any) -> tuple[str, bool, list[str]]:
            return *as_text(value), [parts[path[0]] for path in references(template) if path[0] in parts]

        if len(parts) == len(definition.steps):
            template = {FROM: definition.steps[-1].id} if definition.output is None else definition.output
            text, structured, sources = written(template, output := resolved(template, values))
            value = Value(text=writer.put_text(text, sources), structured=structured)
            if problem := Schema(brief.expect or {}, "expect").problem(output):
                unexpected = Error("unexpected_output", f"The output is not what was expected: {problem}.")
                return replace(_failed(writer, unexpected), output=value)
            return Stop(State.SUCCEEDED, output=value)
        if lacking := self._lacking(writer, definition):
            return _failed(writer, lacking)
        step = definition.steps[len(parts)]
        arguments = {name: resolved(value, values) for name, value in step.arguments.items()}
        text, _, sources = written(list(step.arguments.values()), arguments)
        uses = tuple(call.id for call in writer.run.calls.values() if call.result and call.result.text.part in sources)
        writer.add(CallProposed(call=new_id("call"), tool=step.action, arguments=writer.put(text, sources), uses=uses))
        return None

    def tool(self, snapshot: RunSnapshot, call_info: CallSnapshot) -> Tool | Changed:
        """Until a step has been sent, each action must be there and allowed: the run may have queued for long."""
        context = self.context
        try:
            settings = context.folder.settings()
        except Invalid as error:
            return Changed(f"its policy cannot be read. {error.message}".rstrip("."))
        live = {}
        for spec in [call_info.spec] if snapshot.run.ledger.tool_calls else snapshot.manifest.tools:
            found = Changed("counterfoil.toml no longer lists it")
            tool = context.toolbox.live(settings, spec) if validation.is_offered(settings, spec) else found
            if isinstance(tool, Changed):
                return tool if spec == call_info.spec else Changed(f"a later step needs {spec.name}, and {tool.how}")
            if spec != call_info.spec and not permits(call_info.owner, tool.spec):
                raise ToolError(not_permitted(spec))
            live[spec.name] = tool
        return live[call_info.spec.name]

    def _lacking(self, writer: RunWriter, definition: Definition) -> Error | None:
        if (owner := owner_of(writer)) is None:
            return Error(OWNER_GONE.code, OWNER_GONE.message)
        scopes = writer.run.accepted.scopes
        caller = replace(owner, scopes=None if scopes is None else frozenset(scopes))
        return validation.missing_capability(caller, definition, writer.manifest.tools, self._operations)


def _failed(writer: RunWriter, problem: Error) -> Stop:
    def writes(stage: str) -> str:
        calls = writer.run.calls.values()
        return ", ".join(str(call.proposal.tool) for call in calls if call.stage == stage and call.has_effect)

    stands = [f"These took effect, and nothing undoes them: {done}."] if (done := writes("succeeded")) else []
    if doubtful := writes("errored"):
        stands.append(
            f"{doubtful} may have taken effect. Look in the system that it acts on before you run this again."
        )
    return Stop(State.FAILED, Error(problem.code, problem.message, " ".join(stands) or "No step has had an effect."))

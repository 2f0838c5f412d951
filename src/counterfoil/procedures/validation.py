"""Checks a procedure's actions, input and arguments before its first step."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from counterfoil.kernel import jsontext
from counterfoil.kernel.caller import Caller, Role
from counterfoil.kernel.errors import Conflict, Error, Forbidden, Invalid, suggest
from counterfoil.kernel.operation import AnyOperation
from counterfoil.procedures import definition as paths
from counterfoil.procedures.definition import INPUT, Definition, Path
from counterfoil.project.settings import Settings
from counterfoil.runs.contract.runs import CALL_TOOL
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.tools.agents import PREFIX
from counterfoil.tools.listing import offered
from counterfoil.tools.policy import permits
from counterfoil.tools.schemas import Schema
from counterfoil.tools.spec import ToolSpec
from counterfoil.tools.toolbox import names_tool

MAX_COPIED_BYTES = 4 * 2**20

Operations: TypeAlias = Callable[[], Mapping[str, AnyOperation]]


def resolve_actions(runtime: Runtime, operations: Operations, definition: Definition) -> dict[str, ToolSpec]:
    """Each action's contract, having checked the definition against them as far as it can be with no input."""
    settings, specs = runtime.folder.settings(), {}
    for name in dict.fromkeys(step.action for step in definition.steps):
        if name.startswith(PREFIX):
            raise Invalid("unknown_action", f"{name} is an agent.", "A procedure runs with no model.")
        try:
            found = [spec for spec in runtime.toolbox.select(settings, [name]) if spec.name == name]
        except Invalid as error:
            code = "unknown_action" if error.code in ("unknown_tool", "tool_not_offerable") else error.code
            raise Invalid(code, error.message, error.hint) from None
        if not found or not is_offered(settings, found[0]):
            hint = "Name one tool in full. An MCP tool must be listed by an agent. See: counterfoil tools list"
            raise Invalid("unknown_action", f"The project offers no action {name}.", hint)
        specs[name] = found[0]

    Schema(definition.input_schema, "input_schema")
    for each in definition.preconditions:
        Schema(each.fits, f"The precondition on {each.value}")
    _check_capabilities_exist(definition.capabilities, operations)
    shapes = {step.id: _result_schema(specs[step.action], operations) for step in definition.steps}
    for path in definition.paths():
        _check_path(path, definition.input_schema if path[0] == INPUT else shapes[path[0]])
    check_arguments(definition, specs, {})
    return specs


def is_offered(settings: Settings, spec: ToolSpec) -> bool:
    """As for `tools call`, but an operation needs no agent to list it: its caller could make it directly."""
    return spec.kind == "operation" or names_tool(offered(settings), spec.name)


def check_input(definition: Definition, specs: Mapping[str, ToolSpec], given: dict[str, Any]) -> dict[str, Any]:
    """The input with its defaults, if every step that uses it could."""
    schema = Schema(definition.input_schema, "input_schema")
    if problem := schema.problem(given):
        hint = f"See what it takes: counterfoil procedures show {definition.name}"
        raise Invalid("invalid_input", f"The input is not valid: {problem}.", hint)
    values = {INPUT: schema.with_defaults(given)}
    if fault := fault_after(definition, specs, values, INPUT):
        raise fault
    return dict(values[INPUT])


def fault_after(
    definition: Definition, specs: Mapping[str, ToolSpec], values: Mapping[str, Any], newest: str
) -> Error | None:
    """What the newest value shows to be wrong with any step still to come, so that none runs in vain."""
    try:
        for each in definition.preconditions:
            path = paths.path_of(each.value)
            if path[0] == newest and (problem := Schema(each.fits, "A precondition").problem(paths.at(path, values))):
                return Conflict("precondition_failed", each.message or f"{each.value} is ruled out: {problem}.")
        copied = 0
        for path in (path for path in definition.paths() if path[0] == newest):
            if (copied := copied + len(jsontext.encode(paths.at(path, values)))) > MAX_COPIED_BYTES:
                message = f"The references to {newest} would copy more than {MAX_COPIED_BYTES:,} bytes."
                return Invalid("value_too_large", message, "Refer to smaller parts of it.")
        check_arguments(definition, specs, values)
    except Invalid as error:
        return error
    return None


def check_arguments(definition: Definition, specs: Mapping[str, ToolSpec], values: Mapping[str, Any]) -> None:
    """Check each argument whose value is known by now, and of the others only the name."""
    for step in definition.steps:
        if step.id in values:
            continue
        schema = specs[step.action].input_schema
        declared = schema.get("properties", {})
        ready = {
            name: paths.resolved(value, values)
            for name, value in step.arguments.items()
            if all(path[0] in values for path in paths.references(value))
        }
        if later := step.arguments.keys() - ready.keys():
            closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
            schema = {keyword: schema[keyword] for keyword in ("$defs", "definitions", "required") if keyword in schema}
            schema["properties"] = declared | dict.fromkeys(later & declared.keys(), True)
            schema["additionalProperties"] = not closed
        if problem := Schema(schema, f"The input schema of {step.action}").problem(dict.fromkeys(later) | ready):
            message = f"The arguments of the step {step.id} are not valid: {problem}."
            raise Invalid("invalid_arguments", message, "See what its action takes: counterfoil tools list --json")


def missing_capability(
    caller: Caller, definition: Definition, specs: Iterable[ToolSpec], operations: Operations
) -> Forbidden | None:
    """The first thing that the caller lacks, of what the definition asks for and what its actions need."""
    needed = list(definition.capabilities)
    for spec in specs:
        operation = operations()[spec.name] if spec.kind == "operation" else CALL_TOOL
        if not permits(caller, spec) or not operation.allows(caller.role):
            return Forbidden("missing_capability", f"{caller.name} may not call {spec.name}.", "Ask an admin.")
        needed.append(f"scope:{operation.scope}")
    for capability in needed:
        kind, _, name = capability.partition(":")
        if not {"scope": caller.holds(name), "group": name in caller.groups, "role": name == caller.role}[kind]:
            hint = f"Use a token made with --scope {name}." if kind == "scope" else "Ask an admin."
            return Forbidden("missing_capability", f"{definition.name} needs the {kind} {name}.", hint)
    return None


def _check_capabilities_exist(capabilities: Iterable[str], operations: Operations) -> None:
    """A local caller holds every scope, so a misspelt one would go unnoticed."""
    for capability in capabilities:
        kind, _, name = capability.partition(":")
        known = set(Role) if kind == "role" else {each.scope for each in operations().values()}
        if kind != "group" and name not in known:
            raise Invalid("invalid_procedure", f"There is no {kind} {name}.", suggest(name, known))


def _result_schema(spec: ToolSpec, operations: Operations) -> Any:
    if spec.kind == "operation":
        return operations()[spec.name].result.model_json_schema(mode="serialization")
    return spec.output_schema


def _check_path(path: Path, root: Any) -> None:
    """Refuse a path that a schema shows to lead nowhere. Properties that are listed are taken to be all there are."""
    schema = root
    for key in path[1:]:
        if isinstance(schema, dict) and str(schema.get("$ref")).startswith("#/$defs/"):
            schema = root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
        if not isinstance(schema, dict):
            return
        listed = schema.get("properties", {})
        if key in listed:
            schema = listed[key]
        elif schema.get("type") == "array" and paths.is_position(key):
            schema = None if "prefixItems" in schema else schema.get("items")
        elif schema.get("type") in ("array", "string", "number", "integer", "boolean", "null") or (
            listed and not schema.get("additionalProperties") and "patternProperties" not in schema
        ):
            raise paths.invalid_reference(path, key)
        else:
            return

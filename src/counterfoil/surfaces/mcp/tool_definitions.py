"""Operations and the project's own tools, described as MCP tools."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from mcp_types import Tool, ToolAnnotations, ToolExecution
from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode

from counterfoil.kernel import jsontext
from counterfoil.kernel.operation import AnyOperation, Effect
from counterfoil.surfaces.mcp.results import Outcome
from counterfoil.surfaces.shared.offered_operations import Switches, is_opt_in
from counterfoil.tools.contract import ToolView

SINGLE = "counterfoil"
KEY = "idempotency_key"

_KEY_SCHEMA = {
    "type": "string",
    "description": "Optional. A new unique string for each action. Sent again, it gives the first call's result.",
}
_ADDITIVE_VERBS = ("add", "create", "start", "prepare", "submit")
_MAY_BE_A_TASK = ToolExecution(task_support="optional")


def name_of(operation: AnyOperation) -> str:
    return operation.name.replace(".", "_")


def needs_key(operation: AnyOperation, switches: Switches) -> bool:
    """Whether it starts a run that may act. Clients re-issue lost requests, and with no key each would start one."""
    return "key" in operation.request.model_fields and not switches.reads_only(operation)


def of_operation(operation: AnyOperation, switches: Switches, *, as_task: bool) -> Tool:
    reads, schema = switches.reads_only(operation), _request_schema(operation)
    result: type[BaseModel] = operation.result
    if needs_key(operation, switches):
        schema = {**schema, "required": [*schema.get("required", ()), "key"]}
    elif not reads and not operation.repeatable:
        schema = _with_key(schema)
    return Tool(
        name=name_of(operation),
        description=operation.summary,
        input_schema=schema,
        output_schema=_schema(result, "serialization"),
        annotations=ToolAnnotations(
            read_only_hint=reads,
            destructive_hint=not (reads or operation.as_tool or operation.name.endswith(_ADDITIVE_VERBS))
            or operation.effect is Effect.DESTRUCTIVE,
            idempotent_hint=reads or operation.repeatable,
            open_world_hint=switches.reaches_out(operation),
        ),
        execution=_MAY_BE_A_TASK if as_task else None,
    )


def of_gateway(name: str, tool: ToolView) -> Tool:
    reads, outcome = tool.effect == "read", _schema(Outcome, "serialization")
    if tool.output_schema and b'"$ref"' not in jsontext.encode(tool.output_schema):  # A reference would dangle here.
        output = {"anyOf": [tool.output_schema, {"description": "Or whatever else it returned."}]}
        outcome = {**outcome, "properties": {**outcome["properties"], "output": output}}
    approval = f" It may wait for the approval of: {', '.join(tool.approvers)}." if tool.approvers else ""
    schema = {**_without_header_hints(tool.input_schema), "type": "object"}
    return Tool(
        name=name,
        description=(tool.description + approval).strip() or tool.name,
        input_schema=_with_key(schema) if takes_our_key(tool) else schema,
        output_schema=outcome,
        annotations=ToolAnnotations(
            read_only_hint=reads, destructive_hint=not reads, idempotent_hint=reads, open_world_hint=True
        ),
        execution=_MAY_BE_A_TASK,
    )


def takes_our_key(tool: ToolView) -> bool:
    return tool.effect != "read" and KEY not in tool.input_schema.get("properties", ())


def single(operations: Sequence[AnyOperation], switches: Switches) -> Tool:
    """All of `operations` as one tool, which is as harmless as the least harmless of them."""
    choices: list[dict[str, Any]] = []
    definitions: dict[str, Any] = {}
    for each in operations:
        schema = dict(_request_schema(each))
        definitions |= schema.pop("$defs", {})
        schema["properties"] = {"operation": {"const": each.name}, **schema["properties"]}
        choices.append({**schema, "description": each.summary, "required": ["operation", *schema.get("required", ())]})
    reads = all(map(switches.reads_only, operations))
    return Tool(
        name=SINGLE,
        description="Ask Counterfoil. Choose an operation, and give its fields beside it.",
        input_schema={
            "type": "object",
            "properties": {"request": {"oneOf": choices}},
            "required": ["request"],
            "additionalProperties": False,
            **({"$defs": definitions} if definitions else {}),
        },
        output_schema={"type": "object", "description": "The result of the chosen operation."},
        annotations=ToolAnnotations(
            read_only_hint=reads,
            destructive_hint=any(is_opt_in(each) and each.effect is not Effect.READ for each in operations),
            idempotent_hint=reads,
            open_world_hint=any(map(switches.reaches_out, operations)),
        ),
    )


def _without_header_hints(schema: Any) -> Any:
    """Without the `x-mcp-header` of a server behind the gateway, which would oblige this one to check that header."""
    if isinstance(schema, list):
        return list(map(_without_header_hints, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        key: _without_header_hints(each)
        for key, each in schema.items()
        if key != "x-mcp-header" or isinstance(each, dict)
    }


def _with_key(schema: dict[str, Any]) -> dict[str, Any]:
    return {**schema, "properties": {**schema.get("properties", {}), KEY: _KEY_SCHEMA}}


def _request_schema(operation: AnyOperation) -> dict[str, Any]:
    request: type[BaseModel] = operation.request
    return _schema(request, "validation")


@cache
def _schema(model: type[BaseModel], mode: JsonSchemaMode) -> dict[str, Any]:
    schema = model.model_json_schema(mode=mode)
    return {"type": "object", **{key: value for key, value in schema.items() if key not in ("title", "description")}}

"""Our own operations as tools. They run as the run's owner, through dispatch, like any other call."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from pydantic import BaseModel

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.contract import View
from counterfoil.kernel.errors import Error, Unavailable
from counterfoil.kernel.operation import AnyOperation, Effect
from counterfoil.tools.interface import Errored, Tool, ToolContext, ToolError
from counterfoil.tools.spec import ToolSpec

Dispatch: TypeAlias = Callable[[Credential, AnyOperation, Mapping[str, Any]], BaseModel]


def operation_tool(operation: AnyOperation, dispatch: Dispatch) -> Tool:
    def invoke(ctx: ToolContext) -> Any:
        try:
            result = dispatch(ctx.credential, operation, ctx.arguments)
        except Unavailable:
            raise  # A commit that was cut off may still have happened.
        except Error as error:
            raise (ToolError if error.refusal else Errored)(error.message) from None
        if isinstance(result, View):
            ctx.quoted.extend(result.quotes())
        return result.model_dump(mode="json")

    spec = ToolSpec(
        name=operation.name,
        kind="operation",
        description=operation.summary,
        input_schema=operation.request.model_json_schema(),
        effect="read" if operation.effect is Effect.READ else "write",
    )
    return Tool(spec=spec, invoke=invoke)

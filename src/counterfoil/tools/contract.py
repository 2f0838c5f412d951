"""The request, result and operation of `tools list`."""

from typing import Any

from counterfoil.kernel.contract import Name, Page, Paged, View
from counterfoil.kernel.operation import Authenticated, Effect, Operation


class ToolView(View):
    name: str
    wire_name: str
    """As a model is given it."""
    kind: str
    description: str
    effect: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    revision: str | None
    approvers: list[str]
    """Each group that must approve a call, or `requester`."""
    reconciles: bool
    contract: str
    """The digest that a call's record names."""


class ListTools(Paged):
    agent: Name | None = None
    """Only the tools that this agent is given."""


LIST_TOOLS = Operation(
    name="tools.list",
    summary="List the tools that you may call, by name.",
    request=ListTools,
    result=Page[ToolView],
    effect=Effect.READ,
    scope="tools:read",
    mode=Authenticated,
    example=lambda: ListTools(agent="default"),
)

"""The request, result and operation of `tools list`."""

from typing import Any, Literal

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
    results: Literal["trusted", "untrusted"] | None = None
    """With neither, a result is trusted unless it has attachments or quotes untrusted text."""
    outbound: bool = False
    after_untrusted: Literal["confirm", "allow", "refuse"] | None = None
    """What becomes of a call by a run that has read untrusted text. With none, the call lets nothing out."""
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

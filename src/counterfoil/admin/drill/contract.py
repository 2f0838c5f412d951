"""The requests and reports of `demo` and `drill`."""

from typing import Annotated, Any

from pydantic import Field

from counterfoil.kernel.contract import Contract, FilePath, JsonText, Name, Positional, View
from counterfoil.kernel.operation import Verdict


class Demo(Contract):
    keep: FilePath | None = None
    """A new folder in which to leave the project and its store, to look at afterwards."""


class DemoReport(View):
    ok: bool
    model: str
    run: str
    state: str
    kills: int
    refunds: int
    """As counted by the refund service, which does not de-duplicate."""
    model_requests: int
    approved_by: str | None
    reconciled: bool
    pinned: bool
    """The request made after AGENTS.md was edited carried the original text."""
    verified: bool


class Drill(Contract):
    prompt: Annotated[str, Field(pattern=r"\S"), Positional()] = "Carry out a typical task, using your tools."
    """A request that makes the agent use the tools that you want drilled."""
    agent: Name | None = None
    """An agent in counterfoil.toml or in code, if not the default one."""
    model: Name | None = None
    """A model to use instead of the agent's, such as a scripted one."""
    results: Annotated[dict[str, Any] | None, JsonText()] = None
    """By tool, what to complete a pending call with. By default, a placeholder of the tool's result type."""


class DrilledTool(View):
    name: str
    effect: str
    calls: int
    ran_twice: int
    reconciled: int
    held: int


class DrillReport(View):
    ok: bool
    """No write ran twice, and the scratch store verified."""
    kills: int
    states: dict[str, int]
    """How many of the killed runs ended in each state."""
    tools: list[DrilledTool]
    verified: bool


def verdict(report: DemoReport | DrillReport) -> Verdict:
    return Verdict.DONE if report.ok else Verdict.FAILED

"""Agents as tools. Only the contract is here: a call to one is a child run, which `runs` starts."""

from typing import NoReturn

from counterfoil.project.settings import Settings
from counterfoil.tools.interface import Tool, ToolContext, ToolError
from counterfoil.tools.spec import ToolSpec

PREFIX = "agent:"

_INPUT = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string", "pattern": r"\S", "description": "The whole task. The agent sees nothing else."}
    },
    "required": ["prompt"],
    "additionalProperties": False,
}


def agent_tools(settings: Settings) -> dict[str, Tool]:
    return {PREFIX + name: _tool(settings, name) for name in {"default", *settings.agents}}


def _tool(settings: Settings, name: str) -> Tool:
    description = settings.require_agent(name).description or f"Hand a task to the agent {name}, and get its answer."
    spec = ToolSpec(name=PREFIX + name, kind="agent", description=description, input_schema=_INPUT)
    return Tool(spec=spec, invoke=_only_as_a_run)


def _only_as_a_run(ctx: ToolContext) -> NoReturn:
    raise ToolError("An agent can be called only from a run.")

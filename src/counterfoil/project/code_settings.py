"""The `[agents]` and `[models]` tables that an application defines in code, and how they join counterfoil.toml's."""

from collections.abc import Callable, Mapping

from pydantic import Field

from counterfoil.kernel.errors import Invalid
from counterfoil.project.model_settings import ModelSettings
from counterfoil.project.settings import AgentSettings, Settings


class AgentInCode(AgentSettings):
    check_output: Callable[[str], str | None] | None = Field(default=None, exclude=True)
    """Given an answer as JSON text, says what its output class finds wrong with it. It runs the user's validators."""


class CodeSettings:
    def __init__(self, agents: Mapping[str, AgentInCode], models: Mapping[str, ModelSettings]) -> None:
        self._tables = {"agents": agents, "models": models}
        self._last: tuple[Settings, Settings] | None = None

    def added_to(self, written: Settings) -> Settings:
        """The same object for as long as `written` is, so that whatever is made from it can be cached."""
        last = self._last
        if last is None or last[0] is not written:
            for kind, tables in self._tables.items():
                if both := tables.keys() & getattr(written, kind).keys():
                    message = f"counterfoil.toml has [{kind}.{min(both)}], which the application defines too."
                    raise Invalid("duplicate_agent", message, "Rename or remove one of them.")
            joined = {kind: {**getattr(written, kind), **tables} for kind, tables in self._tables.items()}
            last = self._last = written, written.model_copy(update=joined)
        return last[1]


def agents_in_code(settings: Settings) -> set[str]:
    return {name for name, agent in settings.agents.items() if isinstance(agent, AgentInCode)}

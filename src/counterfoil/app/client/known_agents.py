"""The `Agent` objects that a client knows: it sends their names, and gives their runs' output as instances."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from counterfoil.app.dispatch import Send
from counterfoil.kernel.contract import View
from counterfoil.kernel.errors import Invalid

if TYPE_CHECKING:
    from counterfoil.context.agent import Agent


class KnownAgents:
    def __init__(self, agents: Mapping[str, Agent[Any]], *, learns: bool = False) -> None:
        """A client of a server `learns` each agent that it is given, since it need not be able to run it."""
        self._agents = dict(agents)
        self._learns = learns

    def around(self, send: Send) -> Send:
        return lambda credential, operation, fields, observe, key: self.typed(
            send(credential, operation, self.named(fields), observe, key)
        )

    def named(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        if isinstance(agent := fields.get("agent"), str | None):
            return fields
        from counterfoil.context.agent import Agent, by_name

        if not isinstance(agent, Agent):
            return fields
        if self._agents.get(agent.name) is not agent:
            if not self._learns:  # To add it now would leave its runs stranded after a restart.
                hint = "List it where the project is opened: counterfoil.open(agents=[...])"
                raise Invalid("unknown_agent", f"The project was not opened with this {agent}.", hint)
            self._agents |= by_name([agent])
        return {**fields, "agent": agent.name}

    def typed(self, result: Any) -> Any:
        """A run, a list of runs or a stream's events. Their classes are not imported, since that would block a loop."""
        if not self._agents:
            return result
        if isinstance(items := getattr(result, "items", None), list):
            return result.model_copy(update={"items": [self.typed(each) for each in items]})
        if isinstance(run := getattr(result, "run", None), View):
            return result.model_copy(update={"run": self._typed_run(run)})
        return self._typed_run(result)

    def _typed_run(self, run: Any) -> Any:
        if getattr(run, "state", None) != "succeeded" or getattr(run, "kind", None) != "agent":
            return run
        from counterfoil.context.agent import has_output_class, output_of

        if (agent := self._agents.get(run.agent)) is None or not has_output_class(agent):
            return run
        try:
            return run.model_copy(update={"output": output_of(agent, json.dumps(run.output))})
        except Exception as error:  # It has been erased, or the class has changed. The run must still be readable.
            cause = type(error).__name__
            logging.getLogger("counterfoil").info("The output of %s is left as JSON, after %s.", run.id, cause)
            return run

"""Where a caller stands among their own scopes. A run stands where its record says, whatever its request says."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from counterfoil.kernel.errors import Invalid
from counterfoil.memory.contract import AddMemory, Recall, Scope
from counterfoil.store.transactions import Tx

GLOBAL = "global"


class RunScope(NamedTuple):
    agent: str | None = None
    thread: str | None = None
    run: str | None = None

    def scopes(self) -> list[str]:
        """Those that can be recalled from here, as they are stored."""
        return [GLOBAL, *(f"{scope}:{name}" for scope, name in self._asdict().items() if name is not None)]

    def scope(self, scope: Scope) -> str:
        if scope == GLOBAL:
            return GLOBAL
        if (name := getattr(self, scope)) is None:
            raise Invalid("scope_unnamed", f"The scope is {scope}, but there is no {scope}.", f"Add --{scope} NAME.")
        return f"{scope}:{name}"


ScopeOfRun: TypeAlias = Callable[[Tx, str], RunScope]


def place_of(tx: Tx, scope_of_run: ScopeOfRun, request: AddMemory | Recall) -> RunScope:
    return scope_of_run(tx, tx.caller.run) if tx.caller.run else RunScope(request.agent, request.thread, request.run)

"""Resolves the agent, thread and run that scope a memory call. Inside a run, its record overrides the request."""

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
        """The stored names of the scopes that are visible from this one."""
        return [GLOBAL, *(f"{scope}:{name}" for scope, name in self._asdict().items() if name is not None)]

    def scope(self, scope: Scope) -> str:
        if scope == GLOBAL:
            return GLOBAL
        if (name := getattr(self, scope)) is None:
            raise Invalid("scope_unnamed", f"The scope is {scope}, but there is no {scope}.", f"Add --{scope} NAME.")
        return f"{scope}:{name}"


ScopeOfRun: TypeAlias = Callable[[Tx, str], RunScope]


def resolve_scope(tx: Tx, scope_of_run: ScopeOfRun, request: AddMemory | Recall) -> RunScope:
    return scope_of_run(tx, tx.caller.run) if tx.caller.run else RunScope(request.agent, request.thread, request.run)

"""A binding joins an operation to its handler, so that the type checker sees every argument that the handler gets."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import BaseModel

from counterfoil.kernel.caller import Caller, Credential
from counterfoil.kernel.contract import Contract
from counterfoil.kernel.operation import AnyOperation, Authenticated, Call, Mode, Operation, Transactional
from counterfoil.kernel.progress import Observer

if TYPE_CHECKING:
    from counterfoil.app.services import Services
    from counterfoil.kernel.waiter import Deferred, Waiter
    from counterfoil.store.transactions import Tx

R = TypeVar("R", bound=BaseModel)
Q = TypeVar("Q", bound=Contract)
M_co = TypeVar("M_co", bound=Mode, covariant=True)


@dataclass
class Context(Generic[Q, M_co]):
    """What belongs to one call. `caller` and `tx` type-check only if the operation's mode provides them."""

    request: Q
    credential: Credential
    waiter: Waiter
    call: Call
    begin: Call
    """As `call`, for an operation that waits for a run: it gives a future."""
    _tx: Tx | None = None
    _caller: Caller | None = None

    def admit(self, tx: Tx, caller: Caller) -> None:
        self._tx, self._caller = tx, caller
        tx.caller = caller

    @property
    def observe(self) -> Observer:
        return self.waiter.observe

    @property
    def caller(self: Context[Any, Authenticated]) -> Caller:
        assert self._caller is not None
        return self._caller

    @property
    def tx(self: Context[Any, Transactional]) -> Tx:
        assert self._tx is not None
        return self._tx


class LazyModule:
    """Stands for a module of handlers until one is needed, so that a command imports only its own."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self.__name__), attribute)


@dataclass(frozen=True)
class Binding:
    operation: AnyOperation
    _handler: Callable[[Services, Context[Any, Any]], Any]

    @cached_property
    def handler(self) -> Callable[[Services, Context[Any, Any]], Any]:
        """With its modules imported, so that no transaction has to wait for that."""
        for used in inspect.getclosurevars(self._handler).globals.values():
            if isinstance(used, LazyModule):
                import_module(used.__name__)
        return self._handler


def bind(operation: Operation[Q, R, M_co], handler: Callable[[Services, Context[Q, M_co]], R | Deferred[R]]) -> Binding:
    return Binding(operation, handler)

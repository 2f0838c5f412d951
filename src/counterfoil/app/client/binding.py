"""Binds the client's generated method signatures to the operations of the same names."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from counterfoil.kernel.operation import Call


class Namespace:
    """The methods of one noun, such as `client.runs`."""

    def __init__(self, call: Call) -> None:
        self._call = call


N = TypeVar("N", bound=Namespace)


def bind(noun: str) -> Callable[[type[N]], type[N]]:
    """Make each public method of a class call the operation `noun.method`.

    Only the fields that the caller gives are sent, so the defaults are the server's. The operation validates them, so
    a missing or unknown field raises `Invalid`, as on every other surface.
    """

    def decorate(namespace: type[N]) -> type[N]:
        for verb, declared in list(vars(namespace).items()):
            if not verb.startswith("_"):
                setattr(namespace, verb, _method(f"{noun}.{verb.removesuffix('_')}", declared))
        return namespace

    return decorate


def _method(operation: str, declared: Callable[..., Any]) -> Callable[..., Any]:
    positional = declared.__code__.co_varnames[1 : declared.__code__.co_argcount]

    @wraps(declared)
    def method(self: Namespace, /, *values: Any, **fields: Any) -> Any:
        given = dict(zip(positional, values, strict=False))
        if len(given) < len(values) or not fields.keys().isdisjoint(given):
            raise TypeError(f"{operation} was given too many positional arguments")
        return self._call(operation, **given, **fields)

    @wraps(declared)
    async def awaited(self: Namespace, /, *values: Any, **fields: Any) -> Any:
        return await method(self, *values, **fields)

    bound = awaited if inspect.iscoroutinefunction(declared) else method
    vars(bound)["operation"] = operation
    return bound

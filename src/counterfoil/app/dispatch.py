"""The one way in: validate, authenticate, authorise, then call the handler.

A handler's parameters are filled by name. `request`, `caller`, `observe` and `call` belong to this call, and any other
name is a part of the `Services`. A handler that names `tx` runs inside one transaction, the same in which its caller was
authenticated. Any other runs with none open.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from pydantic import BaseModel, ValidationError

from counterfoil.app import registry
from counterfoil.app.services import Services
from counterfoil.kernel.caller import Caller, Credential, Local
from counterfoil.kernel.contract import Contract, problems
from counterfoil.kernel.errors import Error, Forbidden, Invalid, Unavailable, suggest
from counterfoil.kernel.operation import Effect, Exposure, Operation
from counterfoil.kernel.progress import Observer, guarded, unobserved

if TYPE_CHECKING:
    from counterfoil.store.transactions import Tx

R = TypeVar("R", bound=BaseModel)
Send: TypeAlias = Callable[[Credential, Operation[..., Any], Mapping[str, Any], Observer, str | None], Any]
"""`dispatch` with its wiring, or what sends the same call to a server."""


def dispatch(
    services: Services,
    credential: Credential,
    operation: Operation[..., R],
    fields: Mapping[str, Any],
    observe: Observer = unobserved,
    key: str | None = None,
) -> R:
    """With a `key`, a write that is sent again takes effect once."""
    if operation.exposure is Exposure.LOCAL and not isinstance(credential, Local):
        raise local_only(operation)
    observe = guarded(observe)
    if key is not None:
        fields, key = _place_key(operation, fields, key)

    def call(name: str, /, **fields: Any) -> Any:
        return dispatch(services, credential, registry.find(name), fields, observe)

    handler, wanted = handler_of(operation.handler)
    given: dict[str, Any] = {"request": validate(operation, fields), "observe": observe, "call": call}
    given |= {"wiring": services, "credential": credential}

    def handle() -> R:
        result: R = handler(**{name: given[name] if name in given else getattr(services, name) for name in wanted})
        return result

    if not needs_caller(operation):
        return handle()
    if key is not None:
        return _once(services, credential, operation, key, given, handle)
    writes = "tx" in wanted and operation.effect is not Effect.READ
    with services.store.write() if writes else services.store.read() as tx:
        tx.caller = given["caller"] = admit(tx, credential, operation)
        if "tx" in wanted:
            given["tx"] = tx
            return handle()
    return handle()


def local_only(operation: Operation[..., Any]) -> Forbidden:
    hint = "Run it on the machine that holds the project."
    return Forbidden("local_only", f"{operation.name} cannot be called with a token, or on a server.", hint)


def validate(operation: Operation[..., Any], fields: Mapping[str, Any]) -> Contract:
    model = operation.request_model
    if unknown := fields.keys() - model.model_fields.keys():
        field = min(unknown)[:80]
        raise Invalid("invalid_request", f"{operation.name} has no field {field}.", suggest(field, model.model_fields))
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        hint = f"See what it takes: counterfoil {registry.command_of(operation.name)} --help"
        raise Invalid("invalid_request", f"{operation.name}: {problems(error)}.", hint) from None


def needs_caller(operation: Operation[..., Any]) -> bool:
    """Public operations, and local ones that use nothing of the store's, work on a machine with no database."""
    if operation.exposure is Exposure.LOCAL:
        return operation.roles is not None or not {"tx", "caller"}.isdisjoint(handler_of(operation.handler)[1])
    return operation.exposure is Exposure.AUTHENTICATED


@cache
def handler_of(path: str) -> tuple[Callable[..., Any], tuple[str, ...]]:
    handler = pkgutil.resolve_name(path)
    return handler, tuple(inspect.signature(handler).parameters)


def _place_key(
    operation: Operation[..., Any], fields: Mapping[str, Any], key: str
) -> tuple[Mapping[str, Any], str | None]:
    """A read needs no key, and an operation with a `key` field de-duplicates itself."""
    if not (0 < len(key) <= 255 and key.isprintable()):
        raise Invalid("invalid_key", "An idempotency key is 1 to 255 printable characters.", "A UUID will do.")
    if operation.effect is Effect.READ or operation.repeatable:
        return fields, None
    if "key" not in operation.request_model.model_fields:
        return fields, key
    if fields.get("key") not in (None, key):
        raise Invalid("invalid_key", "The request has two different keys.", "Give only one.")
    return {**fields, "key": key}, None


def _once(
    services: Services,
    credential: Credential,
    operation: Operation[..., R],
    key: str,
    given: dict[str, Any],
    handle: Callable[[], R],
) -> R:
    """A handler that takes `tx` commits with its key and its reply. For any other, the key is committed first."""
    from counterfoil.app.idempotency import IdempotentCall

    once = IdempotentCall(operation, given["request"], key, services.folder.settings().server.retention)
    with services.store.write() as tx:
        caller = tx.caller = given["caller"] = admit(tx, credential, operation)
        if (earlier := once.begin(tx)) is not None:
            return earlier
        if "tx" in handler_of(operation.handler)[1]:
            given["tx"] = tx
            return once.finish(tx, handle())
    try:
        result = handle()
    except Error as error:
        if error.refusal:
            with services.store.write(caller) as tx:
                once.refused(tx)
        raise
    # The work is done, so the caller must hear of it. The key stays bound even if the reply cannot be kept.
    with suppress(Unavailable), services.store.write(caller) as tx:
        once.finish(tx, result)
    return result


def admit(tx: Tx, credential: Credential, operation: Operation[..., Any]) -> Caller:
    from counterfoil.identity.authentication import authenticate

    caller = authenticate(tx, credential)
    if not operation.allows(caller.role):
        message = f"{caller.name} has the role {caller.role}, which does not allow {operation.name}."
        raise Forbidden("role_not_allowed", message, "Ask an admin to do it, or to change the role.")
    if not caller.holds(operation.scope):
        hint = f"Use a token made with --scope {operation.scope}."
        raise Forbidden("missing_scope", f"{operation.name} needs the scope {operation.scope}.", hint)
    return caller

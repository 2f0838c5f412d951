"""Asks a model, once. Whatever the network or the provider does comes back as a `Reply` or a `Failure`."""

import os
import threading
from collections.abc import Callable, Set
from datetime import timedelta

from counterfoil.kernel.errors import Invalid
from counterfoil.models.contract import Failure, Reply
from counterfoil.models.patience import Patience
from counterfoil.project.model_settings import ModelSettings


def ask(
    settings: ModelSettings,
    body: bytes,
    *,
    step: int,
    taken_ids: Set[str],
    on_text: Callable[[str], None] | None = None,
    on_response_id: Callable[[str], None] | None = None,
    stop: threading.Event | None = None,
    timeout: timedelta | None = None,
) -> Reply | Failure:
    """Send exactly `body`, and wait for the reply.

    `step` is how many replies the run has had, and `taken_ids` are the call ids in its conversation. `on_text` gets
    the text as it arrives, and `on_response_id` the id of a background response as soon as there is one. Both run on
    the calling thread, and what they raise is passed on. `stop` abandons the attempt, and `timeout` caps all of it.
    """
    patience = Patience(settings.timeout if timeout is None else timeout, stop)
    if patience.ran_out():
        return patience.failure(sent=False)
    if settings.api == "scripted":
        from counterfoil.models.scripted import answer

        return answer(settings, body, step, taken_ids, patience, on_text)
    if isinstance(key := _key(settings), Failure):
        return key
    from counterfoil.models.remote import Attempt

    return Attempt(settings, key, taken_ids, patience, on_text, on_response_id).send(body)


def retrieve(
    settings: ModelSettings,
    response_id: str,
    *,
    taken_ids: Set[str],
    stop: threading.Event | None = None,
    timeout: timedelta | None = None,
) -> Reply | Failure:
    """Wait for a background response that an earlier attempt began, without asking the model again.

    A response that cannot be fetched is `lost`. The failure is `transient` only if the provider says that it failed.
    """
    if isinstance(key := _key(settings), Failure):
        return key
    from counterfoil.models.remote import Attempt

    patience = Patience(settings.timeout if timeout is None else timeout, stop)
    return Attempt(settings, key, taken_ids, patience).poll(response_id)


def check_ready(settings: ModelSettings) -> None:
    """Raise `Invalid` unless this process has the key that the model needs."""
    if isinstance(key := _key(settings), Failure):
        raise Invalid(key.code, key.message, key.hint)


def _key(settings: ModelSettings) -> str | Failure | None:
    if (variable := settings.api_key_env) is None or settings.api == "scripted":
        return None
    key = os.environ.get(variable, "").strip()  # A key read from a file often keeps its line ending.
    if key and key.isascii() and key.isprintable():
        return key
    state = "holds a character that no key has, such as a line break or a curly quote" if key else "is not set"
    message = f"The model {settings.model} needs a key, and {variable} {state}."
    return Failure("refused", "missing_api_key", message, f"Set it to the key alone: export {variable}=...")

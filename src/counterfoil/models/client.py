"""Sends one request to a model. Whatever the network or the provider does comes back as a `Reply` or a `Failure`."""

from collections.abc import Awaitable, Callable, Set
from datetime import timedelta

from counterfoil.kernel.errors import Invalid
from counterfoil.models.contract import Failure, Reply
from counterfoil.models.credentials import Credentials
from counterfoil.models.deadline import Deadline
from counterfoil.net.offload import preload
from counterfoil.project.folder import Folder
from counterfoil.project.model_settings import ModelSettings

STOPPED = Failure("lost", "model_call_stopped", "The model call was stopped.")
"""What to record of an attempt that was cancelled. The provider may have had the request."""


async def ask(
    settings: ModelSettings,
    body: bytes,
    *,
    step: int,
    taken_ids: Set[str],
    on_text: Callable[[str], None] | None = None,
    on_response_id: Callable[[str], Awaitable[None]] | None = None,
    timeout: timedelta | None = None,
    folder: Folder | None = None,
) -> Reply | Failure:
    """Send exactly `body`, and wait for the reply.

    `step` is how many replies the run has had, and `taken_ids` are the call ids in its conversation. `on_text` gets
    the text as it arrives, and `on_response_id` the id of a background response as soon as there is one. What they
    raise is passed on. `timeout` caps the whole attempt, and cancelling the task abandons it and closes its connection.
    `folder` is the project, whose settings have the values of a pinned model's headers.
    """
    deadline = Deadline(settings.timeout if timeout is None else timeout)
    if not deadline.seconds_left():
        return deadline.failure(sent=False)
    if settings.api == "scripted":
        from counterfoil.models.scripted import answer

        return await answer(settings, body, step, taken_ids, deadline, on_text)
    if isinstance(credentials := _credentials(settings, folder), Failure):
        return credentials
    await preload("counterfoil.models.http.attempt")
    from counterfoil.models.http.attempt import Attempt

    return await Attempt(settings, credentials, taken_ids, deadline, on_text, on_response_id).send(body)


async def retrieve(
    settings: ModelSettings,
    response_id: str,
    *,
    taken_ids: Set[str],
    timeout: timedelta | None = None,
    folder: Folder | None = None,
) -> Reply | Failure:
    """Wait for a background response that an earlier attempt began, without asking the model again.

    A response that cannot be fetched is `lost`. The failure is `transient` only if the provider says that it failed.
    """
    if isinstance(credentials := _credentials(settings, folder), Failure):
        return credentials
    await preload("counterfoil.models.http.attempt")
    from counterfoil.models.http.attempt import Attempt

    deadline = Deadline(settings.timeout if timeout is None else timeout)
    return await Attempt(settings, credentials, taken_ids, deadline).poll(response_id)


def check_ready(settings: ModelSettings, folder: Folder | None = None) -> None:
    """Raise `Invalid` unless this process has the model's key or cloud library and, given the project, its headers."""
    if settings.api != "scripted":
        known = settings if folder else settings.model_copy(update={"headers": dict.fromkeys(settings.headers, "")})
        Credentials(known, folder).require_library()


def _credentials(settings: ModelSettings, folder: Folder | None) -> Credentials | Failure:
    try:
        return Credentials(settings, folder)
    except Invalid as error:
        return Failure("refused", error.code, error.message, error.hint)

"""Errors that a caller can act on: a stable code, the cause, and the fix."""

from collections.abc import Iterable
from typing import Any, ClassVar


class Error(Exception):
    """The base of every error that Counterfoil raises on purpose.

    `code` never changes between releases. `message` names the cause and `hint` the fix.
    """

    exit_status: ClassVar[int] = 1
    _http_status: ClassVar[int] = 422
    _took_effect = False
    """Set where an error that would otherwise pass for a refusal came after the request had done something."""

    def __init__(self, code: str, message: str, hint: str | None = None) -> None:
        super().__init__(code, message, hint)
        self.code = code
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message

    @property
    def http_status(self) -> int:
        """The status that a server answers it with."""
        return 500 if self.code == "internal_error" else self._http_status

    @property
    def refusal(self) -> bool:
        """Whether it shows that the request changed nothing."""
        return isinstance(self, Invalid | Forbidden | NotFound | Conflict) and not self._took_effect

    def name_run(self, run: str) -> None:
        """Say that this came after `run` was accepted, so that nobody takes it for a refusal and starts another."""
        self._took_effect = True
        if run not in self.message:
            self.message += f" The run {run} was accepted, and is kept."
        if run not in (self.hint or ""):
            self.hint = f"{self.hint or ''} Do not start it again. Then: counterfoil runs wait {run}".lstrip()
        self.args = (self.code, self.message, self.hint)

    def as_json(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": self.message, "hint": self.hint}}


class Invalid(Error):
    """The request, or a file that it relies on, is malformed."""

    _http_status = 400
    exit_status = 2


class Unauthenticated(Error):
    """Nobody known is calling."""

    _http_status = 401
    exit_status = 4


class Forbidden(Error):
    """The caller is known, and may not do this."""

    _http_status = 403
    exit_status = 4


class NotFound(Error):
    """There is no such thing, or none that the caller may see."""

    _http_status = 404


class Conflict(Error):
    """The request is well formed, but the present state rules it out."""

    _http_status = 409


class Unavailable(Error):
    """Something that the work needs (the database, the disk, a server, a package) cannot be used now."""

    _http_status = 503


class Throttled(Unavailable):
    """Too much is being asked at once. Nothing was done, so the same request may be sent again."""

    _http_status = 429
    retry_after = 1
    """In seconds."""


class Corrupt(Error):
    """Stored data is not what its digest, seal or version says it is."""

    _http_status = 424


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, raised once the work in hand is safe. `result` is what the operation would now return."""

    def __init__(self, result: object) -> None:
        super().__init__()
        self.result = result


def no_credential() -> Unauthenticated:
    hint = "Send `Authorization: Bearer TOKEN`, or set COUNTERFOIL_TOKEN. To make one: counterfoil tokens create USER"
    return Unauthenticated("token_needed", "This needs a token.", hint)


def missing_extra(extra: str, purpose: str) -> Unavailable:
    return Unavailable(
        "missing_extra",
        f"{purpose} needs the '{extra}' extra, which is not installed.",
        f"In this environment, run: pip install 'counterfoil[{extra}]'",
    )


def cannot_read(name: object, error: OSError, hint: str = "Check the path.") -> Invalid:
    return Invalid("unreadable_file", f"{name} cannot be read: {error.strerror}.", hint)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint that names the choice nearest to `word`, or lists the choices when none is near."""
    from difflib import get_close_matches

    known = sorted(choices)
    if near := get_close_matches(word, known, n=1):
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {', '.join(known)}." if known else "There are none to choose from."

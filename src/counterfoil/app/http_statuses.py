"""Each kind of error as an HTTP status, and back, so that a remote call raises what a local one does."""

from counterfoil.kernel import errors

_KINDS: dict[int, type[errors.Error]] = {
    400: errors.Invalid,
    401: errors.Unauthenticated,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    413: errors.Invalid,
    415: errors.Invalid,
    421: errors.Forbidden,
    424: errors.Corrupt,
    429: errors.Throttled,
    503: errors.Unavailable,
}
FAILED = 422
"""The request was understood, and its work failed."""


def status_of(error: errors.Error) -> int:
    if error.code == "internal_error":
        return 500
    return next((status for status, kind in _KINDS.items() if isinstance(error, kind)), FAILED)


def kind_of(status: int) -> type[errors.Error]:
    return _KINDS.get(status, errors.Error)

"""The kind of error that each HTTP status stands for, so that a remote call raises what a local one does."""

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


def kind_of(status: int) -> type[errors.Error]:
    return _KINDS.get(status, errors.Error)

"""The credential that `as_user` makes."""

from counterfoil.kernel.caller import Credential, Local
from counterfoil.kernel.errors import Forbidden


def user_credential(current: Credential, name: str, tenant: str | None) -> Credential:
    if not isinstance(current, Local):
        raise Forbidden("local_only", "A token acts only as its own user.", "Use that user's token.")
    return Local(name, tenant or current.tenant)

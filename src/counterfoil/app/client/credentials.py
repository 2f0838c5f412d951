"""The credential that `as_user` makes."""

import re
from collections.abc import Iterable

from counterfoil.kernel.caller import Credential, Local, Vouched
from counterfoil.kernel.errors import Forbidden, Invalid


def user_credential(
    current: Credential, name: str, tenant: str | None, groups: Iterable[str] | None, via: str | None
) -> Credential:
    if isinstance(current, Vouched):
        raise Forbidden("local_only", "A user who is vouched for acts only as themselves.", "Ask the project itself.")
    if not isinstance(current, Local):
        raise Forbidden("local_only", "A token acts only as its own user.", "Use that user's token.")
    if via is None and groups is None:
        return Local(name, tenant or current.tenant)
    if not (isinstance(via, str) and re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", via, re.ASCII)):
        hint = 'Give one word, such as via="okta". It goes into signed records, so it cannot be erased.'
        raise Invalid("invalid_request", "To vouch for a user, via must say how they were authenticated.", hint)
    if isinstance(groups, str):
        raise Invalid("invalid_request", "groups must be a list of names.", f"Write groups=[{groups!r}].")
    return Vouched(name, tenant or current.tenant, None if groups is None else frozenset(groups), via)

"""Authentication: turns a credential into a caller."""

import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Row, bindparam, select

from counterfoil.identity.tables import memberships, tenants, tokens, users
from counterfoil.kernel.caller import (
    Anonymous,
    Authentication,
    Bearer,
    Caller,
    Credential,
    Federated,
    Local,
    OnBehalf,
    Role,
)
from counterfoil.kernel.digests import digest
from counterfoil.kernel.errors import Unauthenticated, no_credential
from counterfoil.store.prepared_statements import Prepared, PreparedIn
from counterfoil.store.transactions import Tx

_WITH_GROUPS = select(users, memberships.c.group_name).outerjoin(memberships)
_BY_ID = Prepared(_WITH_GROUPS.where(users.c.id == bindparam("id")))
_NAMES = PreparedIn(select(users.c.id, users.c.name), users.c.id)
_BY_NAME = Prepared(_WITH_GROUPS.where(users.c.tenant == bindparam("tenant"), users.c.name == bindparam("name")))


def authenticate(tx: Tx, credential: Credential) -> Caller:
    match credential:
        case Local():
            return _local(tx, credential)
        case Bearer():
            live = (tokens.c.revoked_at.is_(None), tokens.c.expires_at > tx.now)
            row = tx.execute(select(tokens).where(tokens.c.hash == token_hash(credential.token), *live)).first()
            if caller := row and active_user(tx, row.user_id, "token", row.scopes):
                return replace(caller, issuers=tuple(row.issuers or ()))
            hint = "Ask an admin for a new one: counterfoil tokens create USER"
            raise Unauthenticated("invalid_token", "The token is unknown, expired or revoked.", hint)
        case OnBehalf():
            if caller := active_user(tx, credential.user_id, "run", credential.scopes):
                return replace(caller, run=credential.run)
            raise Unauthenticated("user_disabled", "The run's owner is disabled.", "An admin can enable them again.")
        case Federated():
            if credential.expires_at <= tx.now:
                raise Unauthenticated("invalid_token", "The token has expired.", "Get a new one from its issuer.")
            known = _local(tx, Local(credential.user, credential.tenant))
            return replace(known, via="oidc", groups=known.groups & credential.groups, scopes=credential.scopes)
        case Anonymous():
            raise no_credential()


def active_user(tx: Tx, id: str, via: Authentication, scopes: Collection[str] | None = None) -> Caller | None:
    """A user with their grants as they are now, or `None` if they are gone or disabled."""
    rows = tx.run(_BY_ID, {"id": id})
    return _caller(rows, via, scopes) if rows and not rows[0].disabled else None


def names_of(tx: Tx, ids: Iterable[str | None]) -> dict[str, str]:
    """Each user's name by their id. One who is gone is shown by id."""
    wanted = {id: id for id in ids if id is not None}
    return wanted | {row.id: row.name for row in tx.run_in(_NAMES, wanted)}


def token_hash(token: str) -> str:
    return digest(token.encode("utf-8", "replace"))  # A token has 256 random bits, so it needs no salt or stretching.


def _local(tx: Tx, local: Local) -> Caller:
    printable = (local.user + local.tenant).isprintable()
    rows = tx.run(_BY_NAME, {"tenant": local.tenant, "name": local.user}) if printable else []
    name = shlex.quote(local.user)
    if rows and rows[0].disabled:
        hint = f"An admin can undo that: counterfoil users edit {name} --enable"
        raise Unauthenticated("user_disabled", f"The user {name} is disabled.", hint)
    if rows:
        return _caller(rows, "local", None)
    if printable and not tx.execute(select(tenants).where(tenants.c.tenant == local.tenant)).first():
        hint = f"Add it: counterfoil tenants add {shlex.quote(local.tenant)}"
        raise Unauthenticated("unknown_tenant", f"There is no tenant {local.tenant}.", hint)
    raise Unauthenticated("unknown_user", f"There is no user {name}.", f"Add them: counterfoil users add {name}")


def _caller(rows: Sequence[Row[*tuple[Any, ...]]], via: Authentication, scopes: Collection[str] | None) -> Caller:
    user = rows[0]
    groups = frozenset(row.group_name for row in rows if row.group_name is not None)
    limit = None if scopes is None else frozenset(scopes)
    return Caller(user.tenant, user.id, user.name, Role(user.role), groups, via, limit)

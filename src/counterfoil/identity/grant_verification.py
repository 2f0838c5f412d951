"""Checks that nobody holds a grant which the tenant's chain did not give them."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import select

from counterfoil.identity.tables import memberships, users
from counterfoil.identity.users import GrantsSet
from counterfoil.journal.entries import damaged
from counterfoil.kernel.caller import OPERATOR, Role
from counterfoil.store.transactions import Tx


def check_grants(tx: Tx, tenant: str, entries: Iterable[dict[str, Any]]) -> None:
    """Raises `Corrupt` for a user whose rows allow more than their last sealed grants."""
    sealed = {entry["data"]["user"]: entry["data"] for entry in entries if entry["kind"] == GrantsSet.kind}
    built_in = {"role": Role.ADMIN, "groups": [], "disabled": False}
    able = (
        select(users, memberships.c.group_name)
        .outerjoin(memberships)
        .where(users.c.tenant == tenant, ~users.c.disabled)
    )
    for row in tx.execute(able):
        given = sealed.get(row.id, built_in if row.name == OPERATOR else None)
        if (
            not given
            or given["disabled"]
            or row.role != given["role"]
            or row.group_name not in (None, *given["groups"])
        ):
            raise damaged(f"The user {row.id} has grants that the tenant's chain does not record.")

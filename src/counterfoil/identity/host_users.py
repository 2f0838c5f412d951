"""Users whom a host application vouches for. It adds them and sets their groups, and can touch nobody else."""

from pydantic import ValidationError
from sqlalchemy import select

from counterfoil.identity.authentication import require_hosts, rows_of, unknown_tenant, vouched_caller
from counterfoil.identity.contract import AddUser
from counterfoil.identity.tables import tenants, users
from counterfoil.identity.users import insert_user, replace_groups
from counterfoil.journal.keys import Keyring
from counterfoil.kernel.caller import Role, Vouched
from counterfoil.kernel.contract import problems
from counterfoil.kernel.errors import Invalid
from counterfoil.store.transactions import Store, Tx


def enrol(store: Store, keys: Keyring, vouched: Vouched) -> str:
    """The user's id, once they exist with the groups that the host gives. If they do already, this only reads."""
    try:
        AddUser.model_validate({"name": vouched.user, "group": list(vouched.groups or ())})
    except ValidationError as error:
        raise Invalid("invalid_request", f"as_user: {problems(error)}.", "Give short, printable names.") from None
    with store.read() as tx:
        if id := _up_to_date(tx, vouched):
            return id
        if not (vouched.tenant.isprintable() and tx.execute(select(tenants).filter_by(tenant=vouched.tenant)).first()):
            raise unknown_tenant(vouched.tenant)
    with store.write() as tx:
        added = insert_user(tx, vouched.tenant, vouched.user, Role.MEMBER, from_host=True)
        tx.execute(select(users.c.id).filter_by(tenant=vouched.tenant, name=vouched.user).with_for_update())
        if (id := _up_to_date(tx, vouched)) and not added:  # Another request has just done it.
            return id
        tx.caller = vouched_caller(rows_of(tx, vouched.tenant, vouched.user), vouched)
        replace_groups(tx, keys, vouched.groups or ())
        return tx.caller.id


def _up_to_date(tx: Tx, vouched: Vouched) -> str | None:
    """Their id, if nothing needs to change. Raises if the host may not act as them."""
    if not (rows := rows_of(tx, vouched.tenant, vouched.user)):
        return None
    require_hosts(rows[0])
    return rows[0].id if vouched.groups in (None, {row.group_name for row in rows} - {None}) else None

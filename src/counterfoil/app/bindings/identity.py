"""Binds the operations on users, tokens, sessions and tenants to their handlers."""

from typing import TYPE_CHECKING

from counterfoil.app.binding import LazyModule, bind
from counterfoil.identity import contract

if TYPE_CHECKING:
    from counterfoil.identity import sessions, tenants, tokens, users
else:
    sessions = LazyModule("counterfoil.identity.sessions")
    tenants = LazyModule("counterfoil.identity.tenants")
    tokens = LazyModule("counterfoil.identity.tokens")
    users = LazyModule("counterfoil.identity.users")

BINDINGS = (
    bind(contract.ADD_USER, lambda app, ctx: users.add(ctx.tx, app.keys, ctx.request)),
    bind(contract.EDIT_USER, lambda app, ctx: users.edit(ctx.tx, app.keys, ctx.request)),
    bind(contract.DISABLE_USER, lambda app, ctx: users.disable(ctx.tx, app.keys, ctx.request)),
    bind(contract.LIST_USERS, lambda app, ctx: users.list_users(ctx.tx, ctx.request)),
    bind(contract.CREATE_TOKEN, lambda app, ctx: tokens.create(ctx.tx, app.keys, app.known_scopes, ctx.request)),
    bind(contract.LIST_TOKENS, lambda app, ctx: tokens.list_tokens(ctx.tx, ctx.request)),
    bind(contract.REVOKE_TOKEN, lambda app, ctx: tokens.revoke(ctx.tx, app.keys, ctx.request)),
    bind(contract.ADD_TENANT, lambda app, ctx: tenants.add(ctx.tx, app.keys, ctx.request)),
    bind(contract.LIST_TENANTS, lambda app, ctx: tenants.list_tenants(ctx.tx, ctx.request)),
    bind(contract.WHOAMI, lambda app, ctx: users.whoami(ctx.caller)),
    bind(contract.OPEN_SESSION, lambda app, ctx: sessions.open_session(ctx.tx, app.keys, ctx.credential)),
    bind(contract.CLOSE_SESSION, lambda app, ctx: sessions.close_session(ctx.tx, app.keys, ctx.credential)),
)

"""Who issued each token, and the credential behind each schedule, run and decision.

An earlier release recorded who made a token, but not which token anyone acted with. So an act made with a token is
given the issuers of all the tokens that its user had been given by then.
"""

import json
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_TABLES = ("tokens", "schedules", "runs")


def upgrade() -> None:
    for name in _TABLES:
        op.add_column(name, sa.Column("issuers", sa.JSON(none_as_null=True)))
    op.add_column("approvals", sa.Column("decided_issuers", sa.JSON(none_as_null=True)))
    connection = op.get_bind()
    for name, found in _issuers(connection).items():
        table = sa.table(name, sa.column("id"), sa.column("issuers", sa.JSON))
        if rows := [{"row": id, "issuers": issuers} for id, issuers in found.items() if issuers]:
            connection.execute(table.update().where(table.c.id == sa.bindparam("row")), rows)


def _issuers(connection: sa.Connection) -> dict[str, dict[str, list[str]]]:
    """By table and id. Each tenant's chain is read in order, so an issuer's own tokens come before those they made."""
    operators = set(connection.execute(sa.text("SELECT id FROM users WHERE name = 'operator'")).scalars())
    sessions = {row.id: row.session_of for row in connection.execute(sa.text("SELECT id, session_of FROM tokens"))}
    first_entries = "SELECT runs.id, body FROM runs JOIN entries ON entries.chain = runs.id AND seq = 1"
    found: dict[str, dict[str, list[str]]] = {table: {} for table in _TABLES}
    held: dict[str, list[str]] = defaultdict(list)

    def behind(by: dict[str, str], user: str) -> list[str]:
        issuer = "operator" if by["user"] in operators and by["via"] == "local" else by["user"]
        inherited = held[by["user"]] if by["via"] == "token" else []
        return list(dict.fromkeys(inherited if user == by["user"] else [issuer, *inherited]))

    accepted = {id: _parsed(body) for id, body in connection.execute(sa.text(first_entries))}
    registers = "SELECT body FROM entries WHERE chain LIKE 'tenant:%' ORDER BY chain, seq"
    for entry in map(_parsed, connection.execute(sa.text(registers)).scalars()):
        match entry:
            case {"kind": "token.created", "by": {"user": _, "via": _} as by, "data": {"token": id, "user": user}}:
                found["tokens"][id] = found["tokens"].get(sessions.get(id) or "", behind(by, user))
                held[user] = list(dict.fromkeys([*held[user], *found["tokens"][id]]))
            case {"by": {"user": _, "via": _} as by, "data": {"schedule": id, "owner": user}}:
                found["schedules"][id] = behind(by, user)
            case {"kind": "chain.opened", "data": {"chain": id}}:
                match accepted.get(id):
                    case {"data": {"parent": {"run": parent}}}:
                        found["runs"][id] = found["runs"].get(parent, [])
                    case {"by": {"user": user, "via": _} as by}:
                        found["runs"][id] = behind(by, user)
    return found


def _parsed(body: str) -> Any:
    try:
        return json.loads(body)
    except ValueError:  # It is damaged, which `verify` reports.
        return None

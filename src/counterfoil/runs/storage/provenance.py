"""Says whether a text is untrusted, from the tool that gave it and the documents, memories and runs that it quotes."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import bindparam, func, or_, select

from counterfoil.identity.tables import users
from counterfoil.journal.tables import parts
from counterfoil.kernel.caller import Role
from counterfoil.knowledge.tables import revisions
from counterfoil.memory.tables import memories
from counterfoil.runs.state.entries import Ending
from counterfoil.runs.state.fold import Call, Run
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.tables import calls, runs
from counterfoil.store.prepared_statements import Prepared, PreparedIn
from counterfoil.store.transactions import Tx
from counterfoil.tools.spec import ToolSpec
from counterfoil.tools.trust import is_prose_free, own_result_type

ATTACHMENT = "attachment"

_WRITERS = PreparedIn(
    select(revisions.c.id, users.c.id.label("user"), users.c.role).outerjoin_from(
        revisions, users, or_(users.c.id == revisions.c.author, users.c.id == revisions.c.owner)
    ),
    revisions.c.id,
)
_MEMORIES = PreparedIn(select(memories.c.id).where(memories.c.untrusted), memories.c.id)
_RUNS = PreparedIn(
    select(runs.c.id, runs.c.owner, runs.c.kind, runs.c.state, runs.c.untrusted).join_from(
        parts, runs, runs.c.id == parts.c.chain
    ),
    parts.c.id,
)
_me = runs.alias("me")
_UNMARKED_MCP_CALLS = Prepared(
    select(calls.c.tool, func.max(runs.c.id).label("run"))
    .join_from(_me, runs, runs.c.conversation == _me.c.conversation)
    .join(calls, calls.c.run == runs.c.id)
    .where(_me.c.id == bindparam("me"), runs.c.untrusted.is_(None), calls.c.tool.like("mcp:%"))
    .group_by(calls.c.tool, runs.c.manifest)
)


class Result(NamedTuple):
    ending: Ending
    text: str
    structured: bool
    quotes: Collection[str]
    has_attachments: bool


def sources_of(tx: Tx, run: Run, call: Call, spec: ToolSpec | None, result: Result) -> list[str]:
    """The untrusted sources of a call's result. A call that was never sent has only the runtime's own words."""
    if spec is None or (spec.results == "trusted" and call.dispatches):
        return []
    sources = untrusted_among(tx, run, result.quotes) if result.quotes else []
    sources += [ATTACHMENT] * result.has_attachments
    if spec.results != "untrusted" or not call.dispatches:
        return sources
    typed = result.ending == "succeeded" and is_prose_free(own_result_type(spec), result.text, result.structured)
    return sources if typed else [spec.name, *sources]


def untrusted_among(tx: Tx, reader: Run, quoted: Collection[str]) -> list[str]:
    """What a member wrote is untrusted for anyone else, and so is whatever a run made after it read such text."""
    of_kind = {kind: [id for id in quoted if id.startswith(kind)] for kind in ("rev_", "mem_", "prt_")}
    owner = reader.accepted.owner
    # Memories name the documents that they may quote, for erasure. Their own mark says whether those were trusted.
    writers = [] if of_kind["mem_"] else tx.run_in(_WRITERS, of_kind["rev_"])
    found = [row.id for row in writers if row.user != owner and row.role not in (Role.ADMIN, Role.EDITOR)]
    found += [row.id for row in tx.run_in(_MEMORIES, of_kind["mem_"])]
    for row in tx.run_in(_RUNS, of_kind["prt_"]):
        # An answer is made of passages, whoever wrote them. Why a run is held may quote a call that has no result yet.
        suspect = row.owner != owner or row.kind == "answer" or row.state == State.HELD
        if row.id != reader.id:
            found += row.untrusted or [row.id] * suspect
    return list(dict.fromkeys(found))


def unmarked_mcp_calls(tx: Tx, run: str) -> list[tuple[str, str]]:
    """Each MCP tool that a clean run of the conversation called, with one such run for each manifest."""
    return [(row.tool, row.run) for row in tx.run(_UNMARKED_MCP_CALLS, {"me": run})]

"""Says whether a text is untrusted, from the tool that gave it and the documents, memories and runs that it quotes."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import or_, select

from counterfoil.context.manifest import Manifest
from counterfoil.identity.tables import users
from counterfoil.journal.tables import parts
from counterfoil.kernel.caller import Role
from counterfoil.knowledge.tables import revisions
from counterfoil.memory.tables import memories
from counterfoil.runs.state.entries import Ending
from counterfoil.runs.state.fold import Call, Run
from counterfoil.runs.storage.tables import runs
from counterfoil.store.prepared_statements import PreparedIn
from counterfoil.store.transactions import Tx
from counterfoil.tools.spec import ToolSpec
from counterfoil.tools.trust import is_prose_free

ATTACHMENT = "attachment"

_WRITERS = PreparedIn(
    select(revisions.c.id, users.c.id.label("user"), users.c.role).outerjoin_from(
        revisions, users, or_(users.c.id == revisions.c.author, users.c.id == revisions.c.owner)
    ),
    revisions.c.id,
)
_MEMORIES = PreparedIn(select(memories.c.id).where(memories.c.untrusted), memories.c.id)
_RUNS = PreparedIn(
    select(runs.c.id, runs.c.owner, runs.c.kind, runs.c.untrusted).join_from(parts, runs, runs.c.id == parts.c.chain),
    parts.c.id,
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
    typed = result.ending == "succeeded" and is_prose_free(spec.output_schema, result.text, result.structured)
    return sources if typed else [spec.name, *sources]


def untrusted_among(tx: Tx, reader: Run, quoted: Collection[str]) -> list[str]:
    """What a member wrote is untrusted for anyone else, and so is whatever a run made after it read such text."""
    of_kind = {kind: [id for id in quoted if id.startswith(kind)] for kind in ("rev_", "mem_", "prt_")}
    owner = reader.accepted.owner
    writers = tx.run_in(_WRITERS, of_kind["rev_"])
    found = [row.id for row in writers if row.user != owner and row.role not in (Role.ADMIN, Role.EDITOR)]
    found += [row.id for row in tx.run_in(_MEMORIES, of_kind["mem_"])]
    for row in tx.run_in(_RUNS, of_kind["prt_"]):
        if row.id != reader.id:  # An answer is made of passages, whoever wrote them.
            found += row.untrusted or [row.id] * (row.owner != owner or row.kind == "answer")
    return list(dict.fromkeys(found))


def read_by(run: Run, manifest: Manifest) -> tuple[str, ...]:
    """A run's untrusted sources. A record from before they were noted has only its MCP calls to tell by."""
    specs = (manifest.tool(call.proposal.tool) for call in run.calls.values() if call.dispatches)
    unnoted = (spec.name for spec in specs if spec and spec.kind == "mcp" and spec.results is None)
    return tuple(dict.fromkeys([*run.untrusted, *unnoted]))

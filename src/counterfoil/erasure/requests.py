"""What a person can ask to have erased: a memory, a document or a run's content, or all that is one user's."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import select

from counterfoil.erasure import finishing, holds, receipts, sweeping, tracing, users
from counterfoil.erasure.contract import EraseRun, EraseUser, Forget, HoldView, OneHold, Receipt, Removed, RemoveOrPurge
from counterfoil.erasure.progress import Progress, lock_tenant
from counterfoil.erasure.retention import expire
from counterfoil.erasure.sweeping import Target
from counterfoil.erasure.tables import erasures
from counterfoil.erasure.tracing import Found
from counterfoil.identity.users import find_user
from counterfoil.intake.erasing import count_of, erase_owner
from counterfoil.journal.entries import PartRef
from counterfoil.journal.tables import parts, retained
from counterfoil.kernel import jsontext
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.contract import Page
from counterfoil.kernel.errors import Conflict, Unavailable
from counterfoil.knowledge import documents, purging
from counterfoil.knowledge.revisions import of_document
from counterfoil.knowledge.tables import passages, revisions
from counterfoil.memory import records
from counterfoil.memory.tables import memories
from counterfoil.runs import steering
from counterfoil.runs.access import find_run
from counterfoil.runs.contents import Contents
from counterfoil.runs.contract import OneRun
from counterfoil.runs.record import read_run
from counterfoil.runs.runtime import Runtime
from counterfoil.runs.states import State
from counterfoil.runs.tables import runs
from counterfoil.search.wording import Wording
from counterfoil.store.transactions import Store, Tx


def forget(runtime: Runtime, caller: Caller, request: Forget) -> Receipt:
    with runtime.store.read(caller) as tx:  # This reads all that the caller has, so no writer waits for it.
        found = records.find(tx, request.id, even_expired=True)
        wording = Wording([found.text])
        copies = _own_copies(tx, wording)

    def target(tx: Tx) -> Target:
        memory = records.find(tx, found.id, even_expired=True)
        return Target(
            "memory",
            memory.id,
            sources={memory.id, memory.origin} - {None},
            wording=wording,
            parts=_transcribed(tx, memory) | _retained_copies(tx, wording),
            copies=copies,
            with_runs=request.with_runs,
            delete=lambda progress: sweeping.delete_memories(tx, progress, [memory]),
        )

    return _erase(runtime, caller, target, dry_run=request.dry_run)


def remove_document(runtime: Runtime, caller: Caller, request: RemoveOrPurge) -> Removed:
    if not request.purge:
        with runtime.store.write(caller) as tx:
            return Removed(**dict(documents.remove(tx, request)))
    removed = []

    def target(tx: Tx) -> Target:
        document = documents.find_to_change(tx, request)
        ids: set[str] = set(tx.execute(select(revisions.c.id).where(of_document(revisions, document))).scalars())
        texts = [each.text for each in tracing.where_in(tx, select(passages.c.text), passages.c.content, ids)]

        def delete(progress: Progress) -> None:
            removed.append(documents.view(tx, purging.purge_document(tx, document, request.reason)))
            progress.erased["documents"] += 1

        return Target("document", document.id, ids, Wording(texts), with_runs=request.with_runs, delete=delete)

    receipt = _erase(runtime, caller, target)
    return Removed(**dict(removed[0]), receipt=receipt)


def erase_run(runtime: Runtime, caller: Caller, request: EraseRun) -> Receipt:
    def target(tx: Tx) -> Target:
        run = find_run(tx, request.id)
        if holds.is_held(tx, run.id):
            raise Conflict(
                "legal_hold", f"{run.id} is under legal hold.", "An admin can lift it: counterfoil holds release ID"
            )
        if refused := sweeping.refusals(tx, [run]):
            raise sweeping.only_an_admin(refused, "Ask one to do it.")
        prompt = Contents(tx, run.tenant).shown(PartRef(**run.prompt), "")
        return Target("run", run.id, whole={run.id}, probes=Wording([jsontext.well_formed(prompt)]).probes())

    return _erase(runtime, caller, target, dry_run=request.dry_run)


def erase_user(runtime: Runtime, intake: Store, caller: Caller, request: EraseUser) -> Receipt:
    """Proposals are in another store. They go first, while a retry can still find the user by name."""
    with runtime.store.read(caller) as tx:
        user = find_user(tx, request.name).id
    proposed = count_of(intake, user)
    if not request.dry_run and not erase_owner(intake, caller.tenant, user):
        message = "Their proposals are deleted, but the intake store could not be compacted. Nothing else was erased."
        raise Unavailable("intake_not_compacted", message, "Close whatever is reading that store, and try again.")

    def cancel_their_runs(target: Target) -> None:
        erase_owner(intake, caller.tenant, user)  # Any that they sent before their tokens were revoked.
        with runtime.store.read(caller) as tx:
            unfinished = [run.id for run in tracing.runs_called(tx, target.whole) if not State(run.state).final]
        for id in unfinished:
            with suppress(Conflict):  # It has ended meanwhile.
                steering.cancel(runtime, caller, OneRun(id=id))

    def target(tx: Tx) -> Target:
        theirs = users.everything_of(tx, request.name)

        def delete(progress: Progress) -> None:
            theirs.delete(progress)
            progress.erased += Counter(proposals=proposed)

        return replace(theirs, delete=delete)

    return _erase(runtime, caller, target, dry_run=request.dry_run, then=cancel_their_runs)


def release_hold(runtime: Runtime, caller: Caller, request: OneHold) -> HoldView:
    with runtime.store.write(caller) as tx:
        released = holds.release(tx, runtime.keys, request.run)
    finishing.finish(runtime.store, runtime.keys, runtime.folder, erasures.c.tenant == caller.tenant)
    return released


def finish_now(runtime: Runtime, caller: Caller) -> Page[Receipt]:
    """What a worker would get round to, for a project that has none."""
    store, ours = runtime.store, erasures.c.tenant == caller.tenant
    expire(store, runtime.keys, runtime.folder, caller.tenant)
    ids = finishing.finish(store, runtime.keys, runtime.folder, ours, at_any_size=True)
    with store.read(caller) as tx:
        return Page[Receipt](items=[receipts.view(tx, store, receipts.find(tx, id)) for id in ids])


@dataclass
class _RolledBack(Exception):
    receipt: Receipt


def _erase(
    runtime: Runtime,
    caller: Caller,
    target_of: Callable[[Tx], Target],
    *,
    dry_run: bool = False,
    then: Callable[[Target], None] | None = None,
) -> Receipt:
    store = runtime.store
    try:
        with store.write(caller) as tx:
            lock_tenant(tx)
            id = sweeping.begin(tx, runtime.keys, target := target_of(tx))
            if dry_run:
                raise _RolledBack(receipts.view(tx, store, receipts.find(tx, id)))
    except _RolledBack as rolled_back:
        return rolled_back.receipt.model_copy(update={"state": "dry_run", "detail": "Nothing was erased."})
    if then:
        then(target)
    finishing.finish(
        store, runtime.keys, runtime.folder, erasures.c.id == id, probes=target.probes | target.wording.probes()
    )
    with store.read(caller) as tx:
        return receipts.view(tx, store, receipts.find(tx, id))


def _own_copies(tx: Tx, wording: Wording) -> dict[str, str]:
    """Wherever else the caller has the same words. To look at other users' records would reveal them."""
    if not wording:
        return {}
    theirs = tx.execute(select(memories.c.id, memories.c.text).where(memories.c.owner == tx.caller.id))
    found = {each.id: each.id for each in theirs if wording.quoted_in(each.text)}
    in_runs = select(parts.c.id, parts.c.chain, parts.c.content).join_from(runs, parts, parts.c.chain == runs.c.id)
    in_runs = in_runs.where(runs.c.owner == tx.caller.id, parts.c.erased_by.is_(None)).execution_options(yield_per=200)
    return found | {each.id: each.chain for each in tx.execute(in_runs) if wording.quoted_in(each.content)}


def _retained_copies(tx: Tx, wording: Wording) -> set[str]:
    """A server keeps some requests and replies for a while, in case they have to be said again."""
    theirs = (retained.c.tenant == tx.caller.tenant, retained.c.owner == tx.caller.id, parts.c.erased_by.is_(None))
    kept = select(parts.c.id, parts.c.content).join_from(retained, parts, parts.c.id == retained.c.part).where(*theirs)
    return {part.id for part in tx.execute(kept) if wording.quoted_in(part.content)}


def _transcribed(tx: Tx, memory: Found) -> set[str]:
    """The parts that an episode was copied from."""
    if memory.method != "run" or memory.origin is None:
        return set()
    run = read_run(tx, memory.origin, tx.caller.tenant).run
    answer = (run.last_move.output.text, run.last_reply.message) if run.last_move.output and run.last_reply else ()
    return {ref.part for ref in (run.accepted.prompt, *answer)}

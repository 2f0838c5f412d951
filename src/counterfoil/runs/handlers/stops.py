"""Adds, lists and releases stops."""

from contextlib import suppress
from typing import Any

from sqlalchemy import Row, select

from counterfoil.identity.authentication import names_of
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.contract import Page, Paged
from counterfoil.kernel.errors import Corrupt, Error
from counterfoil.kernel.ids import new_id
from counterfoil.kernel.waiter import Deferred, Waiter
from counterfoil.runs.contract.stops import AddedStop, AddStop, ReleasedStop, ReleaseStop, StopView
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.handlers.wait import root_wait
from counterfoil.runs.state.states import State
from counterfoil.runs.storage import stops, tables
from counterfoil.runs.storage.writer import edit_run
from counterfoil.store.queries import find_by_prefix, newest_first
from counterfoil.store.transactions import Tx


def add(runtime: Runtime, caller: Caller, request: AddStop) -> AddedStop:
    """It is committed before its names are looked up, since a project that will not load may be why it is needed."""
    added = stops.StopAdded(stop=new_id("stp"), agent=request.agent, tool=request.tool)
    with runtime.store.write(caller) as tx:
        stops.add(tx, runtime.keys, added, request.reason)
        view = _find(tx, added.stop)
    return AddedStop(**dict(view), warnings=_warnings(runtime, request))


def list_stops(tx: Tx, request: Paged) -> Page[StopView]:
    table = tables.stops
    in_force = select(table).where(table.c.tenant == tx.caller.tenant, table.c.released_at.is_(None))
    rows, cursor = newest_first(tx, in_force, table.c.created_at, table.c.id, request)
    return Page[StopView](items=[_view(tx, row) for row in rows], next=cursor)


def release(runtime: Runtime, caller: Caller, waiter: Waiter, request: ReleaseStop) -> Deferred[ReleasedStop]:
    """Each run is queued in a commit of its own. If that is cut short, releasing the stop again queues the rest."""
    with runtime.store.write(caller) as tx:
        view = _find(tx, request.id)
        stops.release(tx, runtime.keys, view.id)
    with runtime.store.read(caller) as tx:
        runs = tables.runs
        held = select(runs.c.id, runs.c.last_move).where(runs.c.tenant == caller.tenant, runs.c.state == "held")
        stopped = [row.id for row in tx.execute(held.order_by(runs.c.created_at)) if _is_stopped(row.last_move)]
    queued = [id for id in stopped if _queue(runtime, caller, id)]
    runtime.watcher.nudge()
    waits = [root_wait(runtime, waiter, id, observed=True) for id in queued if waiter.drives and not request.detach]

    async def carried_on() -> ReleasedStop:
        for wait in waits:
            with suppress(Error):  # A run that this process cannot drive stays queued, and holds up no other.
                await wait.until_stopped()
        return ReleasedStop(**dict(view), runs=queued)

    return carried_on()


def _is_stopped(last_move: dict[str, Any]) -> bool:
    """A parent that is held for its child's sake is queued by that child's move."""
    return last_move.get("reason") == stops.STOPPED and not last_move.get("child")


def _queue(runtime: Runtime, caller: Caller, id: str) -> bool:
    with suppress(Corrupt), runtime.store.write(caller) as tx, edit_run(tx, runtime.keys, id) as writer:
        if writer.run.state is State.HELD and _is_stopped(dict(writer.run.last_move)):
            writer.move(State.QUEUED, by=caller)
            return True
    return False


def _warnings(runtime: Runtime, request: AddStop) -> list[str]:
    """A server's tools are not looked up, since that would start it."""
    try:
        settings = runtime.folder.settings()
        if request.agent:
            settings.require_agent(request.agent)
        local = request.tool and not request.tool.startswith(("mcp:", "external:"))
        if local and not any(spec.acts for spec in runtime.toolbox.select(settings, [str(request.tool)])):
            return [f"It may halt nothing: {request.tool} only reads, and a stop lets reads go on."]
    except Error as error:
        return [f"It may halt nothing. {error.message} {error.hint or ''}".rstrip()]
    return []


def _find(tx: Tx, prefix: str) -> StopView:
    ours = select(tables.stops).where(tables.stops.c.tenant == tx.caller.tenant)
    return _view(tx, find_by_prefix(tx, ours, tables.stops.c.id, prefix, noun="stop", kind="stp"))


def _view(tx: Tx, row: Row[*tuple[Any, ...]]) -> StopView:
    return StopView.model_validate(row._asdict() | {"added_by": names_of(tx, [row.added_by])[row.added_by]})

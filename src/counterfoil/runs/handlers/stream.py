"""Joins a run's record and its live output into one sequence of events, which any process can continue."""

import asyncio
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from counterfoil.journal.chains import chain_row
from counterfoil.journal.entries import Recorded
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.threads import ThreadPool
from counterfoil.kernel.waiter import Deferred, Waiter
from counterfoil.runs.contract import stream as events
from counterfoil.runs.contract.runs import WAIT
from counterfoil.runs.contract.stream import ListUpdates, RunUpdates, StreamEvent
from counterfoil.runs.conversation.history import said_in
from counterfoil.runs.engine.lease import may_take
from counterfoil.runs.engine.live_output import Note
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.engine.watcher import Watch
from counterfoil.runs.handlers.instruction_access import hides_result
from counterfoil.runs.handlers.lists import run_views
from counterfoil.runs.handlers.wait import RunWait
from counterfoil.runs.state import entries as e
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.access import find_run
from counterfoil.runs.storage.contents import Contents
from counterfoil.runs.storage.run_tree import run_row
from counterfoil.runs.storage.writer import RunSnapshot, read_entries, snapshot_of
from counterfoil.store.transactions import Tx

LEAST_PAUSE_SECONDS = 0.02
READS_PER_SECOND = 100
"""For all of a process's readers together. The more there are, the more each gets at once."""

# Few, since each busy thread is one more that an application's loop must wait behind for the interpreter.
_READERS = ThreadPool("stream", 2)


def updates(runtime: Runtime, caller: Caller, waiter: Waiter, request: ListUpdates) -> Deferred[RunUpdates]:
    with runtime.store.read(caller) as tx:
        id = find_run(tx, request.id).id
    reader = _Reader(runtime, caller, id, *map(int, request.cursor.split(".") if request.cursor else ()))
    return reader.next_page(waiter, request.wait.total_seconds() if request.wait else 0)


@dataclass
class _Reader:
    runtime: Runtime
    caller: Caller
    id: str
    seq: int = 0
    """How many entries have been told of."""
    request: int = 0
    """The model request whose reply is arriving, if one is."""
    characters: int = 0
    """How much of that reply has been told."""
    note: int = 0
    """The number of the last note of progress."""

    @property
    def cursor(self) -> str:
        return f"{self.seq}.{self.request}.{self.characters}.{self.note}"

    async def next_page(self, waiter: Waiter, seconds: float) -> RunUpdates:
        give_up, live, version = time.monotonic() + seconds, self.runtime.live_output, None

        def see(_: Tx, row: Any) -> None:
            nonlocal version
            if row.length > self.seq or row.version != version:
                version = row.version
                waiter.wake()

        with live.reading(self.id, waiter.wake), self.runtime.watcher.watching(Watch([self.id], see)):
            driving = self._drive_in_background() if seconds and waiter.drives else None
            while True:
                if seconds and self.seq:
                    await asyncio.sleep(max(LEAST_PAUSE_SECONDS, live.readers / READS_PER_SECOND))
                items = await asyncio.wrap_future(_READERS.submit(self._read))
                if not items and driving and driving.done():
                    driving.result()  # Such as that this process lacks the model's key.
                if items or time.monotonic() >= give_up or not await waiter.pause(give_up - time.monotonic()):
                    return RunUpdates(items=items, run=self.id, cursor=self.cursor)

    def _drive_in_background(self) -> Future[object] | None:
        """With no worker, a stream would otherwise wait for ever. The run goes on if its reader leaves."""
        runtime, id = self.runtime, self.id
        if not (WAIT.allows(self.caller.role) and self.caller.holds(WAIT.scope)):
            return None
        if (driving := runtime.streamed.get(id)) is None:
            waiter = Waiter()
            driving = runtime.streamed[id] = waiter.start(RunWait(runtime, waiter, id).until_stopped())
            driving.add_done_callback(lambda _: runtime.streamed.pop(id))
            driving.add_done_callback(lambda _: runtime.live_output.wake(id))
        return driving

    def _read(self) -> list[StreamEvent]:
        items: list[StreamEvent] = []
        with self.runtime.store.read(self.caller) as tx:
            row = run_row(tx, self.id)
            entries = read_entries(tx, self.id)[0] if chain_row(tx, self.id).length > self.seq else []
            said = self.runtime.live_output.read(tx, self.id, running=row.state == State.RUNNING)
            notes = deque(note for note in said.notes if note.number > self.note)
            if entries:
                snapshot, contents = snapshot_of(tx, self.id, row.tenant, entries), Contents(tx, row.tenant)
                for recorded in entries[self.seq :]:
                    items += self._notes_due(notes)
                    self.seq = recorded.seq
                    items += self._of_entry(snapshot, contents, recorded)
            items += self._notes_due(notes)
            if self.request and said.request == self.request:
                items += self._rest_of(said.text)
            if State(row.state).stopped and not may_take(tx, self.runtime.folder, row):
                (run,) = run_views(tx, [row])
                items += [] if run.state.final else [events.RunWaiting(cursor=self.cursor, run=run)]
                items.append(events.StreamEnded(cursor=self.cursor, run=run))
        return items

    def _notes_due(self, notes: deque[Note]) -> list[StreamEvent]:
        due: list[StreamEvent] = []
        while notes and notes[0].after <= self.seq:
            self.note = (note := notes.popleft()).number
            due.append(events.CallProgress(cursor=self.cursor, call=note.call, text=note.text))
        return due

    def _rest_of(self, text: str) -> list[StreamEvent]:
        if not (rest := text[self.characters :]):
            return []
        self.characters = len(text)
        return [events.TextEvent(cursor=self.cursor, text=rest, request=self.request)]

    def _of_entry(self, snapshot: RunSnapshot, contents: Contents, recorded: Recorded) -> list[StreamEvent]:
        run, told = snapshot.run, self.characters
        match entry := recorded.entry:
            # What the model writes for an answer is not to be shown before its citations have been checked.
            case e.ModelRequested(body=None) if run.accepted.run_kind == "agent":
                self.request, self.characters = entry.number, 0
            case e.ModelReplied(number=self.request):
                self.request = self.characters = 0
                if not contents.erased(entry.message) and (rest := said_in(snapshot, contents, entry).text[told:]):
                    return [events.TextEvent(cursor=self.cursor, text=rest, request=entry.number)]
            case e.ModelFailed(number=self.request):
                self.request = self.characters = 0
                return [events.TextDiscarded(cursor=self.cursor, request=entry.number)] if told else []
            case e.CallDispatched():
                call = run.calls[entry.call]
                given = contents.shown(call.accepted.arguments, None) if call.accepted else None
                return [events.CallStarted(cursor=self.cursor, call=call.id, tool=call.proposal.tool, arguments=given)]
            # A hook may replace a result, so a call that has one due ends when that has run.
            case e.CallFinished(hooks_due=False) | e.HooksRan(event="PostToolUse"):
                call = run.calls[entry.call]
                result = None if hides_result(self.caller, call) else contents.value(call.result)
                about: dict[str, Any] = {"call": call.id, "tool": call.proposal.tool, "state": call.state}
                return [events.CallEnded(cursor=self.cursor, result=result, **about)]
        return []

"""Finds where something went: the parts that copy it, the runs that saw it, and what those runs left behind."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Row, Select, bindparam, select

from counterfoil.journal.erasing import derived_from
from counterfoil.journal.tables import entries, parts
from counterfoil.memory.contract import ADD
from counterfoil.memory.tables import memories
from counterfoil.runs.record import read_run
from counterfoil.runs.tables import calls, runs
from counterfoil.search.wording import Wording
from counterfoil.store.queries import batches
from counterfoil.store.transactions import Tx

Found: TypeAlias = Row[*tuple[Any, ...]]

_RUNS = select(runs.c.id, runs.c.owner, runs.c.thread, runs.c.turn, runs.c.prompt, runs.c.state)
_FIRST_ENTRY = select(entries.c.body).where(entries.c.chain == bindparam("run"), entries.c.seq == 1)


@dataclass
class Reach:
    copies: set[str] = field(default_factory=set)
    """Parts that hold it for certain."""
    runs: dict[str, Found] = field(default_factory=dict)
    derived: list[Found] = field(default_factory=list)
    """Memories that go with it."""
    spared: list[Found] = field(default_factory=list)
    """The other memories that those runs wrote."""


def trace(tx: Tx, sources: Collection[str], wording: Wording, *, whole: Collection[str] | None, follow: bool) -> Reach:
    """`sources` are ids of any kind. A run among them saw it.

    A run's episode is a transcript, so it always goes. A fact that its agent stored goes if it restates `wording`, or
    if the run is in `whole`, which `None` makes true of every run. Without `follow`, no memory goes.
    """
    reach, kin = Reach(copies=derived_from(tx, sources)), _Kin(tx)
    fresh = {id for id in sources if id.startswith("run_")} | _chains_of(tx, reach.copies)
    while found := {run.id: run for run in kin.with_heirs(fresh, reach.runs)}:
        reach.runs |= found
        gone: list[Found] = []
        for memory in where_in(tx, select(memories), memories.c.origin, found if follow else ()):
            goes = memory.method == "run" or whole is None or memory.origin in whole or wording.quoted_in(memory.text)
            (gone if goes else reach.spared).append(memory)
        reach.derived += gone
        copies = derived_from(tx, [*found, *(memory.id for memory in gone)])
        reach.copies |= copies
        # Anything in such a run may be a restatement, so a run that was given any of it has seen it too.
        fresh = _chains_of(tx, copies | derived_from(tx, parts_of(tx, found)))
    reach.copies |= _storing_calls(tx, reach.runs, {*sources, *(memory.id for memory in reach.derived)})
    return reach


def parts_of(tx: Tx, run_ids: Collection[str]) -> set[str]:
    """The parts that these runs wrote, as far as they are still there."""
    intact = select(parts.c.id).where(parts.c.erased_by.is_(None))
    return {part.id for part in where_in(tx, intact, parts.c.chain, run_ids)}


def runs_called(tx: Tx, ids: Collection[str]) -> list[Found]:
    return list(where_in(tx, _RUNS, runs.c.id, ids))


def writers(tx: Tx, run_ids: Collection[str]) -> set[str]:
    """Those of these runs that have, or may have, changed anything but their owner's memory."""
    sent = calls.c.state.in_(("running", "unknown", "succeeded"))
    writes = select(calls.c.run).where(calls.c.effect != "read", calls.c.tool != ADD.name, sent)
    return {call.run for call in where_in(tx, writes, calls.c.run, run_ids)}


def where_in(
    tx: Tx, query: Select[*tuple[Any, ...]], key: ColumnElement[str], values: Collection[str]
) -> Iterator[Found]:
    for batch in batches(values):
        yield from tx.execute(query.where(key.in_(batch)))


def _chains_of(tx: Tx, part_ids: Collection[str]) -> set[str]:
    return {part.chain for part in where_in(tx, select(parts.c.chain), parts.c.id, part_ids)}


def _storing_calls(tx: Tx, run_ids: Collection[str], doomed: Collection[str]) -> set[str]:
    """The arguments of each call that stored one of these memories, and the reply that proposed it.

    They were written before the memory had an id, so they have no lineage. A call with no result may be the one.
    """
    found = set()
    storing = select(calls.c.run).where(calls.c.tool == ADD.name)
    for id in {call.run for call in where_in(tx, storing, calls.c.run, run_ids)}:
        run = read_run(tx, id, tx.caller.tenant).run
        for call in run.calls.values():
            stored = call.finished is None or any(quoted in doomed for quoted in call.finished.quotes)
            if call.proposal.tool == ADD.name and call.accepted and call.dispatches and stored:
                found |= {
                    call.accepted.arguments.part,
                    (call.reply.message if call.reply else run.accepted.prompt).part,
                }
    return found


class _Kin:
    """Which runs took over another's messages. They share its parts, and so have no lineage of their own."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._owners: set[str] = set()
        self._turns: dict[tuple[str, str, int], Found] = {}
        self._by_prompt: dict[str, list[Found]] = defaultdict(list)
        self._forks: dict[str | None, list[Found]] = defaultdict(list)

    def with_heirs(self, ids: Collection[str], known: Collection[str]) -> Iterator[Found]:
        """The runs among `ids`, with their later turns and their forks, at any remove, but for those in `known`."""
        waiting, seen = runs_called(self._tx, ids), set()
        while waiting:
            run = waiting.pop()
            if run.id not in known and run.id not in seen:
                seen.add(run.id)
                yield run
                waiting += self._heirs(run)

    def _heirs(self, run: Found) -> list[Found]:
        if run.owner not in self._owners:
            self._owners.add(run.owner)
            for each in self._tx.execute(_RUNS.where(runs.c.owner == run.owner)):
                self._turns[each.owner, each.thread, each.turn] = each
                self._by_prompt[each.prompt["part"]].append(each)
        following = self._turns.get((run.owner, run.thread, run.turn + 1))
        for each in self._by_prompt.pop(run.prompt["part"], []):  # A fork has its parent's prompt.
            first = json.loads(self._tx.execute(_FIRST_ENTRY, {"run": each.id}).scalar_one())["data"]
            self._forks[first.get("fork", {}).get("run")].append(each)
        return [following, *self._forks[run.id]] if following else self._forks[run.id]

"""The writes that a conversation has made, in any turn, fork or child, and whether a new call repeats one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, or_, select

from counterfoil.journal.entries import PartRef
from counterfoil.journal.keys import Keyring
from counterfoil.kernel.errors import Corrupt
from counterfoil.runs.state.entries import Message
from counterfoil.runs.state.fold import Call, Run
from counterfoil.runs.storage.tables import calls, lost_writes, runs
from counterfoil.runs.storage.writer import RunWriter, read_trusted
from counterfoil.store.prepared_statements import Prepared

OUTCOMES = {
    "succeeded": "it succeeded",
    "failed": "it failed, and had no effect",
    "errored": "it reported an error, and may or may not have taken effect",
    "unknown": "it is not known whether it took effect",
    "running": "it is under way",
    "pending": "it has been sent, and its result is still to come",
    "lost": "it was sent, though a restore from a backup lost its record",
}
"""Each state of a call that has been sent, in words for the model."""

_me = runs.alias("me")
_OF_OTHER_RUNS = Prepared(
    select(
        *(calls.c[name] for name in ("id", "run", "tool", "state", "arguments", "created_at")),
        runs.c.parent,
        runs.c.thread,
        _me.c.thread.label("my_thread"),
    )
    .join_from(_me, runs, runs.c.conversation == _me.c.conversation)
    .join(calls, calls.c.run == runs.c.id)
    .where(_me.c.id == bindparam("me"), runs.c.id != _me.c.id, calls.c.effect != "read")
    .where(or_(*(calls.c.state == state for state in OUTCOMES)))
)
_LOST = Prepared(
    select(lost_writes)
    .join_from(runs, lost_writes, lost_writes.c.conversation == runs.c.conversation)
    .where(runs.c.id == bindparam("me"))
)


@dataclass(frozen=True)
class Write:
    id: str
    run: str | None
    """`None`, like its arguments, if its record was lost."""
    tool: str
    state: str
    arguments: PartRef | None
    at: datetime
    by_a_child: bool = False
    in_another_branch: bool = False
    """Made before or beside a fork, in a thread that is not this run's."""

    @property
    def in_doubt(self) -> bool:
        return self.state not in ("succeeded", "failed")


def writes_of(writer: RunWriter, wanted: Callable[[str | None, PartRef | None], bool] = lambda *_: True) -> list[Write]:
    """Oldest first. The run's own come from its fold, since the index does not have this commit yet.

    `wanted` is given each one's tool and arguments.
    """
    run = writer.run
    own = (
        Write(call.id, run.id, str(call.proposal.tool), call.stage, call.accepted.arguments, call.at)
        for call in run.calls.values()
        if call.accepted
        and call.stage in OUTCOMES
        and call.accepted.effect != "read"
        and wanted(call.proposal.tool, call.accepted.arguments)
    )
    others = (
        Write(
            *(row.id, row.run, row.tool, row.state, PartRef(**row.arguments), row.created_at),
            by_a_child=row.parent is not None,
            in_another_branch=None not in (row.thread, row.my_thread) and row.thread != row.my_thread,
        )
        for row in writer.tx.run(_OF_OTHER_RUNS, {"me": run.id})
    )
    lost = (Write(row.id, None, row.tool, "lost", None, row.created_at) for row in writer.tx.run(_LOST, {"me": run.id}))
    return sorted(
        [*(each for each in (*lost, *others) if wanted(each.tool, each.arguments)), *own], key=lambda write: write.at
    )


def shown_in(messages: Iterable[Message]) -> set[str]:
    """The ids of the writes that these messages show, with their outcomes."""
    return {call for message in messages for call in message.shows if call}


class Records:
    """Reads writes from the signed records of their runs, each run once."""

    def __init__(self, writer: RunWriter, keys: Keyring) -> None:
        self._writer = writer
        self._keys = keys
        self._runs: dict[str, Run | None] = {writer.run.id: writer.run}

    def call(self, write: Write) -> Call | None:
        """`None` if its record is damaged or lost. The model is then still told that the write was made."""
        if write.run is None:
            return None
        if write.run not in self._runs:
            try:
                self._runs[write.run] = read_trusted(
                    self._writer.tx, self._keys, write.run, self._writer.run.tenant
                ).run
            except Corrupt:
                self._runs[write.run] = None
        run = self._runs[write.run]
        return run.calls.get(write.id) if run else None

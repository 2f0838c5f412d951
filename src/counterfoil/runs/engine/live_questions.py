"""Questions that a call asks while it is running. They cannot outlive the call, nor its process."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy import select

from counterfoil.kernel.event_loop import blocking
from counterfoil.kernel.progress import Asked
from counterfoil.kernel.text import one_line
from counterfoil.runs.engine import deferred_calls
from counterfoil.runs.engine.lease import Lease
from counterfoil.runs.engine.watcher import Watch
from counterfoil.runs.state.entries import QuestionAnswered
from counterfoil.runs.storage.tables import questions
from counterfoil.store.transactions import Tx
from counterfoil.tools.waits import Ask

TIME_TO_FINISH = timedelta(seconds=5)
"""A question expires this long before its call's time-out, so that the tool can still say what became of the call."""


@dataclass(frozen=True)
class RunOwner:
    lease: Lease
    call_id: str

    async def ask(self, text: str, choices: Sequence[str]) -> str | None:
        if (asked := await blocking(self._record, text, tuple(choices))) is None:
            return None
        self.lease.observe(asked)
        over = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, over.set)
        query = select(questions.c.state, questions.c.expires_at).where(questions.c.id == asked.id)

        def see(tx: Tx, _: Any) -> None:
            question, run = tx.execute(query).one(), self.lease.run
            if question.state != "pending" or tx.now >= question.expires_at or (run and run.cancel_requested):
                wake()

        with self.lease.runtime.watcher.watching(Watch([self.lease.run_id], see)):
            await over.wait()
        return await blocking(self._close, asked.id)

    def _record(self, text: str, choices: tuple[str, ...]) -> Asked | None:
        with self.lease.commit_blocking() as writer:
            call = writer.run.calls[self.call_id]
            if call.stage != "running" or call.deadline is None or writer.run.cancel_requested:
                return None
            if (ttl := call.deadline - TIME_TO_FINISH - writer.tx.now) <= timedelta():
                return None
            deferred_calls.ask(writer, self.lease.runtime.folder, call, Ask(text, choices, ttl))
            id = call.questions[-1].asked.question
        return Asked(f"  {one_line(text)} To answer: counterfoil questions answer {id} TEXT", id, text, choices, ttl)

    def _close(self, id: str) -> str | None:
        """Under the run's lock, so that of an answer and its deadline, one wins."""
        with self.lease.commit_blocking() as writer:
            question = writer.run.questions[id]
            if question.state == "pending":
                writer.add(QuestionAnswered(call=self.call_id, question=id))
            return str(writer.contents.json(question.answer)) if question.answer else None

"""Puts a run's questions to its owner at the terminal, and carries the run on with their answers."""

import select
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any

from counterfoil.app import registry
from counterfoil.app.dispatch import Send
from counterfoil.kernel.caller import Credential
from counterfoil.kernel.errors import Conflict, Forbidden, Invalid, NotFound
from counterfoil.kernel.progress import Asked, Event, unobserved
from counterfoil.surfaces.cli.terminal import Terminal


@dataclass(frozen=True)
class Questioning:
    terminal: Terminal
    send: Send
    credential: Credential

    def observe(self, event: Event) -> None:
        """A call that asks while it is running cannot wait for its run to stop."""
        if isinstance(event, Asked) and self._may_answer(event.id):
            deadline = time.monotonic() + event.ttl.total_seconds()
            if self._ask(event.id, event.text, event.choices, deadline):
                return
        self.terminal.observe(event)

    def carry_on(self, id: str) -> Any:
        """The run once it has no more questions for the caller, or `None` if they answered none."""
        after = None
        try:
            run = self._call("runs.show", id=id)
        except (Forbidden, NotFound):  # An approver need not be able to read the run.
            return None
        while run.state == "waiting" and run.questions and self._may_answer((question := run.questions[0]).id):
            try:
                if not self._ask(question.id, question.text, question.choices):
                    break
            except KeyboardInterrupt:  # Nothing is under way, so the run simply goes on waiting.
                self.terminal.aside("")
                break
            run = after = self.send(self.credential, registry.find("runs.wait"), {"id": id}, self.observe, None)
        return after

    def _may_answer(self, id: str) -> bool:
        me = self._call("users.whoami")
        with suppress(Forbidden):
            listed = self._call("questions.list", limit=1000).items
            return any(each.id == id and each.owner == me.name for each in listed)
        return False

    def _ask(self, id: str, text: str, choices: Sequence[str], deadline: float = inf) -> bool:
        """`False` if the question is left open."""
        # A number could not be told from a choice that is itself one.
        numbered = {} if any(map(str.isdecimal, choices)) else {str(n): each for n, each in enumerate(choices, 1)}
        listed = [f"  {n}. {each}" for n, each in numbered.items()] or [f"  - {each}" for each in choices]
        self.terminal.question("\n".join([text, *listed]))
        while (answer := self._read_line(deadline)) is not None:
            if not answer.strip():
                continue
            try:
                self._call("questions.answer", id=id, text=numbered.get(answer.strip(), answer), detach=True)
                return True
            except Invalid as error:
                self.terminal.aside(f"{error.message} {error.hint}")
            except (Conflict, Forbidden) as error:  # It has expired, was answered elsewhere, or is not this token's.
                self.terminal.aside(error.message)
                return isinstance(error, Conflict)
        self.terminal.aside("")
        return False

    def _read_line(self, deadline: float) -> str | None:
        print("> ", end="", file=self.terminal.stderr)
        if not select.select([sys.stdin], [], [], None if deadline == inf else max(deadline - time.monotonic(), 0))[0]:
            return None
        line = sys.stdin.buffer.readline().decode(sys.stdin.encoding, "replace")
        return line.rstrip("\r\n") if line else None

    def _call(self, name: str, /, **fields: Any) -> Any:
        return self.send(self.credential, registry.find(name), fields, unobserved, None)

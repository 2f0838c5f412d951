"""Separation of duties: a call's requester, and its approver for each group, are all different people.

A token counts as its user and as each of its issuers, since any of them may hold it. Two tokens that merely share an
issuer are two people, or nobody could be given a token by the admin who gave their colleague one.
"""

import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, partial
from itertools import combinations
from typing import Any, TypeAlias

from sqlalchemy import Row, select

from counterfoil.identity.authentication import names_of
from counterfoil.identity.users import members_of
from counterfoil.journal.entries import Actor
from counterfoil.kernel.errors import Forbidden
from counterfoil.runs.storage.tables import approvals
from counterfoil.store.transactions import Tx

Listed: TypeAlias = Row[*tuple[Any, ...]]
"""A row of `described_approvals`."""


def same_person(one: Actor, other: Actor) -> bool:
    return one.user == other.user or one.user in other.issuers or other.user in one.issuers


def as_requester(owner: str, issuers: Collection[str] | None) -> Actor:
    return Actor(user=owner, via="run", issuers=tuple(issuers or ()))


def _places(row: Listed) -> list[Listed]:
    """A pending approval, once for each member of its quorum who has yet to give it."""
    more: int = (row.terms or {}).get("more", 0)
    return [row] * (1 + more)


class Separation:
    """Says who could still give each of some pending approvals."""

    def __init__(self, tx: Tx, pending: Sequence[Listed], *, afresh: bool = False) -> None:
        """With `afresh`, the approvals that have been given do not count, since an edit is about to void them."""
        self._tx = tx
        self._members = cache(partial(members_of, tx))
        self._of_call: dict[str, list[Listed]] = defaultdict(list)
        if runs := {row.run for row in pending if row.group_name}:
            for row in tx.execute(
                select(approvals).where(approvals.c.run.in_(runs), approvals.c.group_name.is_not(None))
            ):
                if not (afresh and row.state == "approved"):
                    self._of_call[row.call].append(row)

    def objection(self, row: Listed, approver: Actor) -> Forbidden | None:
        """Why a member of the approval's group may not give it, if they may not."""
        if row.group_name is None:
            return None
        requester, *earlier = involved = self._involved(row)
        if same_person(approver, requester):
            return self._not_independent(approver, requester, "asked for this call")
        if other := next((each for each in earlier if same_person(approver, each)), None):
            return self._not_independent(approver, other, "approved this call")

        others = self._pending(row, but=row)
        if not self._can_fill(others, [*involved, approver]):
            for instead in others:
                rest = self._pending(row, but=instead)
                asked = any(member.user == approver.user for member in self._members(instead.group_name))
                if asked and instead.id != row.id and self._can_fill(rest, [*involved, approver]):
                    message = f"Each group needs a different person, and this call needs you for {instead.group_name}."
                    return Forbidden("needed_for_another_group", message, f"Approve {instead.id} instead.")
        return None

    def shortage(self, row: Listed) -> str | None:
        """What to do, if there are not enough people to approve the call."""
        involved = self._involved(row)
        if row.group_name is None or self._can_fill(self._pending(row), involved):
            return None
        add = f"Add someone: counterfoil users add NAME --group {shlex.quote(row.group_name)}"
        if self._can_fill([row], involved):
            if not self._can_fill(places := _places(row), involved):
                return f"It needs {len(places)} more people from {row.group_name}, and there are too few. {add}"
            alone = all(self._can_fill(_places(each), involved) for each in self._pending(row))
            return f"Each group needs a different person, and there are too few. {add}" if alone else None
        taken = {user for each in involved for user in (each.user, *each.issuers)}
        if any(member.user not in taken for member in self._members(row.group_name)):
            return (
                f"Nobody can approve this yet: every token in {row.group_name} was issued by someone who has a part "
                "in the call. Have another admin issue one: counterfoil tokens create NAME"
            )
        return f"Nobody can approve this yet. {add}"

    def _pending(self, row: Listed, but: Listed | None = None) -> list[Listed]:
        """The call's pending approvals, once for each person who is still needed, and one fewer for `but`."""
        pending = (each for each in self._of_call[row.call] if each.state == "pending")
        return [place for each in pending for place in _places(each)[bool(but and but.id == each.id) :]]

    def _involved(self, row: Listed) -> list[Actor]:
        """The requester, then those who have approved the call."""
        given = (each for each in self._of_call[row.call] if each.state == "approved")
        approvers = (Actor(user=it.decided_by, via=it.decided_via, issuers=it.decided_issuers or ()) for it in given)
        return [as_requester(row.owner, row.issuers), *approvers]

    def _can_fill(self, wanted: Sequence[Listed], involved: Sequence[Actor]) -> bool:
        """Whether each of these approvals could be given by a different person, none of whom is involved already."""
        if not wanted:
            return True
        group = min((each.group_name for each in wanted), key=lambda name: len(self._members(name)))
        rest = [each for each in wanted if each.group_name != group]
        free = [member for member in self._members(group) if not any(same_person(member, each) for each in involved)]
        count = len(wanted) - len(rest)
        return len({member.user for member in free}) >= count and any(
            self._can_fill(rest, [*involved, *chosen])
            for chosen in combinations(free, count)
            if not any(same_person(*pair) for pair in combinations(chosen, 2))
        )

    def _not_independent(self, approver: Actor, other: Actor, did: str) -> Forbidden:
        name, hint = names_of(self._tx, [other.user])[other.user], "Someone else must approve it."
        if approver.user == other.user:
            message = f"You have already {did}."
        elif other.user in approver.issuers:
            message = f"Your token counts as {name}, who issued it and {did}."
            hint = "Use a token from another admin, or leave it to someone else."
        else:
            message = f"You issued the token with which {name} {did}."
        return Forbidden("same_person", message, hint)

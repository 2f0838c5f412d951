"""Who may read what the operator wrote for the model: instructions, instruction files and skills."""

from counterfoil.context.system_prompt import LOAD_SKILL
from counterfoil.kernel.caller import Caller, Role
from counterfoil.kernel.errors import Forbidden
from counterfoil.runs.state.fold import Call

READERS = frozenset({Role.EDITOR, Role.AUDITOR, Role.ADMIN})
HIDDEN = "[instructions, which only editors, auditors and admins may read]"


def hides_result(caller: Caller, call: Call) -> bool:
    """Whether a call's result is the body of a skill, which the caller may not read."""
    return call.proposal.tool == LOAD_SKILL.name and call.state == "succeeded" and caller.role not in READERS


def require_reader(caller: Caller, what: str) -> None:
    if caller.role not in READERS:
        message = f"{what} holds the agent's instructions, which only editors, auditors and admins may read."
        raise Forbidden("role_not_allowed", message, "`runs show` has what was asked, done and answered.")

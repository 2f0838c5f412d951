"""Access and approval checks for a tool call. Pinned and live policy both apply, so the stricter wins."""

import copy
import logging
from datetime import timedelta
from typing import Any

from counterfoil.kernel.caller import Caller
from counterfoil.tools.interface import Tool
from counterfoil.tools.secret_masking import diagnostic_of
from counterfoil.tools.spec import ApprovalRule, ToolSpec


def permits(caller: Caller, *specs: ToolSpec) -> bool:
    return all(not caller.principals.isdisjoint(allowed) for spec in specs for allowed in spec.allow)


def approvals_needed(pinned: ToolSpec, live: Tool, arguments: dict[str, Any]) -> dict[str | None, timedelta]:
    """Each group that must approve these arguments (`None` for the requester), and how long it has to."""
    needed: dict[str | None, timedelta] = {}
    for rule in dict.fromkeys((*pinned.approvals, *live.spec.approvals)):
        if _applies(rule, live, arguments):
            needed[rule.group] = min(rule.ttl, needed.get(rule.group, rule.ttl))
    return needed


def _applies(rule: ApprovalRule, live: Tool, arguments: dict[str, Any]) -> bool:
    # A pinned predicate that has since been edited cannot be asked, and one that fails has not said no.
    if rule.when is None or live.when is None or all(rule.when != each.when for each in live.spec.approvals):
        return True
    try:
        verdict = live.when(copy.deepcopy(arguments))
    except Exception as error:
        message = "The approval's condition for %s raised, so approval is asked for: %s"
        logging.getLogger("counterfoil").warning(message, live.spec.name, diagnostic_of(error))
        return True
    return verdict is None or bool(verdict)

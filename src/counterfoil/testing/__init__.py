"""For testing agents: scripts for the scripted model, a provider on loopback, a manual clock and crash points."""

from counterfoil.kernel.crash_points import kill_at
from counterfoil.testing.clock import ManualClock
from counterfoil.testing.provider import Cut, Drop, Hang, LoopbackProvider, Refusal, Status
from counterfoil.testing.request import Request
from counterfoil.testing.script import call, say, together

__all__ = [
    "Cut",
    "Drop",
    "Hang",
    "LoopbackProvider",
    "ManualClock",
    "Refusal",
    "Request",
    "Status",
    "call",
    "kill_at",
    "say",
    "together",
]

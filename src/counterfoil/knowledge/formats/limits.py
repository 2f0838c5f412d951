"""The time and memory that reading one file may take. The kernel enforces them, so they hold in C code too."""

import resource
import signal
import sys
from typing import NamedTuple

from counterfoil.knowledge.formats.registry import format_of

BASE_SECONDS = 4
BASE_BYTES = 512 << 20
MAX_SECONDS = 900
MAX_BYTES = 4 << 30

_OCR_SECONDS_A_PAGE = 60
_OCR_BYTES = 1536 << 20
_MAX_OCR_PAGES = 500
_PATIENCE = 30
"""How many times its processor time a file may take by the clock, on a busy machine."""

_in_force: "Limits | None" = None
_ocr_pages = 0


class Limits(NamedTuple):
    seconds: float
    memory: int


def limits_for(name: str, size: int) -> Limits:
    format = format_of(name)
    seconds = BASE_SECONDS + format.seconds_per_mb * size / 1e6
    return Limits(min(seconds, MAX_SECONDS), min(BASE_BYTES + format.bytes_per_byte * size, MAX_BYTES))


def enforce(limits: Limits | None) -> None:
    """On this whole process, which a signal ends when the time is up. `None` lifts them."""
    global _in_force, _ocr_pages
    _in_force, _ocr_pages = limits, 0
    _set(*limits or (0, MAX_BYTES))


def allow_ocr_page() -> bool:
    """Add what one page of OCR needs, unless the file has had its share."""
    global _ocr_pages
    if _in_force:
        _ocr_pages += 1
        if _ocr_pages > _MAX_OCR_PAGES:
            return False
        left = max(signal.getitimer(signal.ITIMER_PROF)[0], _OCR_SECONDS_A_PAGE)
        _set(left, _in_force.memory + _OCR_BYTES)
    return True


def _set(seconds: float, memory: int) -> None:
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_REAL, seconds * _PATIENCE)
    if sys.platform == "linux":  # Elsewhere this limit does not count mapped memory.
        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (memory if ceiling < 0 else min(memory, ceiling), ceiling))

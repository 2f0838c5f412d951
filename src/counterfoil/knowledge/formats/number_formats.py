"""Shows a number as a spreadsheet or a chart does under its format: 0.15 as `15%`."""

import re
from datetime import datetime, time, timedelta

from xlfmt import format_value

_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]')


def shown(number: float, code: str, *, date1904: bool = False) -> str:
    """A date in digits alone is written year first, since which of them is the month depends on who opens the file."""
    if code.lower() in ("", "general", "@"):
        return f"{number:.15g}"
    letters = _LITERALS.sub("", code).lower()
    try:
        if "y" in letters and "d" in letters and "mmm" not in letters:
            day_zero = datetime.fromisoformat("1904-01-01" if date1904 else "1899-12-30")
            moment = day_zero + timedelta(seconds=round(number * 86400))
            if "h" not in letters or moment.time() == time():
                return moment.date().isoformat()
            return moment.isoformat(" ", "seconds" if "s" in letters else "minutes")
        return str(format_value(number, code, date1904))
    except (ValueError, ArithmeticError):
        return f"{number:.15g}"

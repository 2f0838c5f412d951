"""Computes the next firing time of a cron expression in a time zone."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from counterfoil.kernel.errors import Invalid, missing_extra

try:
    from croniter import CroniterBadDateError, CroniterError, croniter
except ImportError:
    raise missing_extra("workers", "A schedule") from None

_FORM = 'Give a minute, an hour, a day of the month, a month and a day of the week, such as "0 9 * * MON-FRI".'


def next_firing(cron: str, timezone: str, after: datetime) -> datetime:
    """The first time strictly after `after`.

    When the clocks change, a set hour still comes once a day: the first time round if it is repeated, and as much
    later as the clocks moved if it is skipped. An expression for every hour follows elapsed time.
    """
    zone = _zone(timezone)
    if len(cron.split()) != 5 and not cron.startswith("@"):
        raise Invalid("invalid_cron", f"{cron!r} does not have five fields.", _FORM)
    if re.search(r"\br\b", cron, re.IGNORECASE):  # croniter would draw it anew each time, and so fire too often.
        raise Invalid("invalid_cron", f"{cron!r} has R, for a random time.", "Choose a number in its place.")
    try:
        if croniter(cron).expanded[1] == ["*"]:
            return croniter(cron, after.astimezone(zone)).get_next(datetime).astimezone(UTC)
        # Counted from the earlier offset, so that an hour which has just been skipped is still ahead.
        offset = min(each.astimezone(zone).utcoffset() or timedelta() for each in (after, after - timedelta(hours=3)))
        wall_clock = croniter(cron, (after.astimezone(UTC) + offset).replace(tzinfo=None))
        while (firing := wall_clock.get_next(datetime).replace(tzinfo=zone).astimezone(UTC)) <= after:
            pass
        return firing
    except CroniterBadDateError:
        raise Invalid("invalid_cron", f"{cron!r} names a date that never comes.", _FORM) from None
    except CroniterError:
        raise Invalid("invalid_cron", f"{cron!r} is not a cron expression.", _FORM) from None


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        city = name.rpartition("/")[2].casefold().replace(" ", "_")
        near = sorted(zone for zone in available_timezones() if zone.rpartition("/")[2].casefold() == city)
        hint = f"Did you mean '{near[0]}'?" if near else "Give an IANA name, such as Europe/Berlin or UTC."
        raise Invalid("unknown_timezone", f"There is no time zone {name}.", hint) from None

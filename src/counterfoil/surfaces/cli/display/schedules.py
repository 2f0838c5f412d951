from zoneinfo import ZoneInfo

from counterfoil.kernel.contract import Page
from counterfoil.surfaces.cli.terminal import Screen
from counterfoil.workers.contract import ScheduleView


def on_add(screen: Screen, schedule: ScheduleView) -> None:
    screen.line(f"Added {schedule.id}. It first runs {schedule.agent}, as {schedule.owner}, at {_next(schedule)}.")
    screen.aside(f"It fires only while a worker is running: {screen.command('worker')}")


def on_list(screen: Screen, page: Page[ScheduleView]) -> None:
    rows = [(each.id, each.cron, _next(each), each.owner, each.agent, each.last_run) for each in page.items]
    empty = f"No schedules. Add one: {screen.command('schedules add PROMPT --cron CRON')}"
    screen.page(page, ("ID", "CRON", "NEXT", "OWNER", "AGENT", "LAST RUN"), rows, empty=empty)
    for each in page.items:
        if each.problem:
            screen.line(f"{each.id} last started no run. {each.problem}")


def on_remove(screen: Screen, schedule: ScheduleView) -> None:
    screen.line(f"Removed {schedule.id}.")


def _next(schedule: ScheduleView) -> str:
    return f"{schedule.next_at.astimezone(ZoneInfo(schedule.timezone)):%Y-%m-%d %H:%M} {schedule.timezone}"

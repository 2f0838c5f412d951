"""Terminal output of the `schedules` commands."""

from zoneinfo import ZoneInfo

from counterfoil.kernel.contract import Page
from counterfoil.surfaces.cli.terminal import Terminal
from counterfoil.workers.contract import ScheduleView


def on_add(terminal: Terminal, schedule: ScheduleView) -> None:
    terminal.line(f"Added {schedule.id}. It first runs {schedule.agent}, as {schedule.owner}, at {_next(schedule)}.")
    terminal.aside(f"It fires only while a worker is running: {terminal.command('worker')}")


def on_list(terminal: Terminal, page: Page[ScheduleView]) -> None:
    rows = [(each.id, each.cron, _next(each), each.owner, each.agent, each.last_run) for each in page.items]
    empty = f"No schedules. Add one: {terminal.command('schedules add PROMPT --cron CRON')}"
    terminal.page(page, ("ID", "CRON", "NEXT", "OWNER", "AGENT", "LAST RUN"), rows, empty=empty)
    for each in page.items:
        if each.problem:
            terminal.line(f"{each.id} last started no run. {each.problem}")


def on_remove(terminal: Terminal, schedule: ScheduleView) -> None:
    terminal.line(f"Removed {schedule.id}.")


def _next(schedule: ScheduleView) -> str:
    return f"{schedule.next_at.astimezone(ZoneInfo(schedule.timezone)):%Y-%m-%d %H:%M} {schedule.timezone}"

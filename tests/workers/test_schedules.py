from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import select

import counterfoil
from counterfoil.journal.part_erasure import destroy
from counterfoil.kernel import crash_points
from counterfoil.workers.cron import next_firing
from counterfoil.workers.heartbeat import Heartbeat
from counterfoil.workers.schedules import fire_due
from counterfoil.workers.tables import schedules


def test_racing_workers_start_one_run_as_the_owner_with_that_days_context(world, fleet):
    clock = world.stop_the_clock()
    world.users.add(name="clerk")
    schedule = world.schedules.add("Report", cron="0 9 * * *", timezone="Asia/Tokyo", user="clerk")
    assert schedule.next_at.astimezone(UTC).hour == 0

    for day, rule in enumerate(["Be brief.", "Be thorough."]):
        world.write("AGENTS.md", rule)
        clock.set(schedule.next_at + timedelta(days=day, seconds=-1))
        fire_due(world.services.runtime)
        assert len(world.runs.list().items) == day
        clock.set(schedule.next_at + timedelta(days=day))
        with ThreadPoolExecutor(4) as workers:
            list(workers.map(fire_due, [world.services.runtime] * 4))

        newest, *earlier = world.runs.list().items
        assert (len(earlier), newest.owner, newest.prompt) == (day, "clerk", "Report")
        assert rule in str(world.runs.context(id=newest.id).manifest)
        assert world.schedules.list().items[0].last_run == newest.id

    world.schedules.remove(id=schedule.id[:8])
    clock.set(schedule.next_at + timedelta(days=5))
    fire_due(world.services.runtime)
    assert len(world.runs.list().items) == 2
    assert world.verify().ok


def test_missed_firings_give_one_run_even_if_the_worker_dies_while_firing(sqlite_world, fleet, monkeypatch):
    def die(point):
        if point == "after_commit":
            raise SystemExit

    clock = sqlite_world.stop_the_clock()
    schedule = sqlite_world.schedules.add("Report", cron="@hourly")
    clock.set(schedule.next_at + timedelta(hours=30, minutes=10))

    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(crash_points, "listeners", [die])
        fire_due(sqlite_world.services.runtime)
    for _ in range(2):
        fire_due(sqlite_world.services.runtime)

    assert len(sqlite_world.runs.list().items) == 1
    assert sqlite_world.schedules.list().items[0].next_at == schedule.next_at + timedelta(hours=31)


def test_a_worker_that_lacks_an_agent_leaves_its_schedule_to_one_that_has_it(sqlite_world):
    clock = sqlite_world.stop_the_clock()
    agent = counterfoil.Agent("reporter", model=counterfoil.Model(api="scripted", script=["Done."]))
    with counterfoil.open(sqlite_world.root, agents=[agent], clock=clock) as application:
        clock.set(application.schedules.add("Report", cron="0 9 * * *", agent=agent).next_at)
        heartbeat = Heartbeat(application._services.runtime, "queue")
        heartbeat.renew(timedelta(seconds=30))

        fire_due(sqlite_world.services.runtime)
        fire_due(application._services.runtime)
        heartbeat.end()

    assert [run.agent for run in sqlite_world.runs.list().items] == ["reporter"]


def test_a_disabled_owner_starts_nothing_and_an_erased_prompt_ends_the_schedule(sqlite_world, fleet):
    world, clock = sqlite_world, sqlite_world.stop_the_clock()
    world.users.add(name="clerk")
    schedule = world.schedules.add("Report", cron="@hourly", user="clerk")
    world.users.disable(name="clerk")
    clock.set(schedule.next_at)

    fire_due(world.services.runtime)

    assert "is disabled" in world.cli("schedules", "list").text
    with world.tx() as tx:
        destroy(tx, world.services.keys, [tx.execute(select(schedules.c.prompt)).scalar()["part"]])
    clock.set(schedule.next_at + timedelta(hours=1))
    fire_due(world.services.runtime)
    assert world.runs.list().items == world.schedules.list().items == []
    assert world.verify().ok


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2026-03-28 12:00", ["29 03:30+0200", "30 02:30+0200"]),
        ("30 2 * * *", "2026-03-29 03:10", ["29 03:30+0200", "30 02:30+0200"]),
        ("30 2 * * *", "2026-10-24 12:00", ["25 02:30+0200", "26 02:30+0100"]),
        ("30 * * * *", "2026-10-25 01:45", ["25 02:30+0200", "25 02:30+0100", "25 03:30+0100"]),
        ("30 * * * *", "2026-03-29 01:00", ["29 01:30+0100", "29 03:30+0200"]),
    ],
)
def test_a_change_of_the_clocks_neither_drops_nor_repeats_a_firing(cron, start, expected):
    zone = ZoneInfo("Europe/Berlin")
    time = datetime.fromisoformat(start).replace(tzinfo=zone).astimezone(UTC)

    firings = [time := next_firing(cron, zone.key, time) for _ in expected]

    assert [f"{each.astimezone(zone):%d %H:%M%z}" for each in firings] == expected


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--cron", "daily"], "invalid_cron", "five fields"),
        (["--cron", "61 * * * *"], "invalid_cron", "not a cron"),
        (["--cron", "@never"], "invalid_cron", "not a cron"),
        (["--cron", "R 9 * * *"], "invalid_cron", "random"),
        (["--cron", "0 0 30 2 *"], "invalid_cron", "never comes"),
        (["--cron", "@daily", "--timezone", "berlin"], "unknown_timezone", "Europe/Berlin"),
        (["--cron", "@daily", "--timezone", "../etc"], "unknown_timezone", "IANA"),
        (["--cron", "@daily", "--agent", "refnud"], "unknown_agent", "refund"),
        (["--cron", "@daily", "--as", "clerk"], "role_not_allowed", "admin"),
    ],
)
def test_a_bad_schedule_is_refused_with_the_fix(sqlite_world, fleet, arguments, code, words):
    sqlite_world.users.add(name="clerk")

    error = sqlite_world.cli("schedules", "add", "Report", "--json", *arguments).json["error"]

    assert (error["code"], words in error["message"] + error["hint"]) == (code, True)
    assert sqlite_world.schedules.list().items == []

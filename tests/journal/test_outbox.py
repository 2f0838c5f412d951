from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from counterfoil import Forbidden, NotFound
from counterfoil.journal import outbox

LATER = timedelta(days=1)


def post(world, *subjects, tenant="default"):
    with world.tx() as tx:
        for subject in subjects:
            outbox.post(tx, tenant, "test", subject)


def drain(world, consumer):
    return outbox.drain(world.services.store, {"test": consumer})


def failing(message):
    raise ValueError("my card number is 4111")


def test_a_message_exists_only_if_its_transaction_commits(world):
    def post_and_fail():
        with world.tx() as tx:
            outbox.post(tx, "default", "test", "lost")
            raise KeyError

    with pytest.raises(KeyError):
        post_and_fail()
    post(world, "kept")
    seen = []

    assert drain(world, seen.append) == 1
    assert [message.subject for message in seen] == ["kept"]
    assert world.outbox.list().items == []


def test_racing_drains_deliver_each_message_once(world):
    subjects = [f"s{number:02}" for number in range(12)]
    post(world, *subjects)
    seen = []

    with ThreadPoolExecutor(4) as pool:
        taken = sum(pool.map(lambda _: drain(world, seen.append), range(4)))

    assert taken == len(subjects)
    assert sorted(message.subject for message in seen) == subjects


def test_failures_back_off_and_end_as_a_dead_letter_that_can_be_retried(world):
    clock = world.stop_the_clock()
    post(world, "s")

    for _ in range(outbox.MAX_ATTEMPTS):
        assert (drain(world, failing), drain(world, failing)) == (1, 0)
        clock.advance(LATER)

    assert drain(world, failing) == 0
    (dead,) = world.outbox.list(dead=True).items
    assert (dead.state, dead.attempts, dead.error) == ("dead", outbox.MAX_ATTEMPTS, "ValueError")
    assert f"outbox retry {dead.id}" in world.cli("outbox", "list").stderr

    seen = []
    world.services.consumers["test"] = seen.append
    assert world.outbox.retry(dead.id[:8]).state == "done"
    assert len(seen) == 1
    assert world.outbox.list().items == []


def test_a_message_that_keeps_killing_its_consumer_ends_as_a_dead_letter(sqlite_world):
    clock = sqlite_world.stop_the_clock()
    post(sqlite_world, "s")

    def dying(message):
        raise SystemExit

    for _ in range(outbox.MAX_ATTEMPTS):
        with pytest.raises(SystemExit):
            drain(sqlite_world, dying)
        assert drain(sqlite_world, dying) == 0
        clock.advance(outbox.CLAIM)

    assert drain(sqlite_world, dying) == 0
    assert [each.state for each in sqlite_world.outbox.list().items] == ["dead"]


def test_a_consumer_that_outlasts_its_claim_cannot_settle_twice(world):
    clock = world.stop_the_clock()
    post(world, "s")
    settled = []

    def consumer(message):
        if message.attempts == 1:
            clock.advance(LATER)
            drain(world, consumer)
        with world.tx() as tx:
            settled.append(outbox.settle(tx, message))

    drain(world, consumer)

    assert settled == [True, False]


def test_the_outbox_is_for_a_tenants_own_overseers(sqlite_world):
    post(sqlite_world, "s")
    sqlite_world.users.add("clerk")
    sqlite_world.tenants.add("acme")
    (message,) = sqlite_world.outbox.list().items
    other = sqlite_world.as_user("operator", tenant="acme")

    assert other.outbox.list().items == []
    with pytest.raises(NotFound):
        other.outbox.retry(message.id)
    with pytest.raises(Forbidden):
        sqlite_world.as_user("clerk").outbox.list()

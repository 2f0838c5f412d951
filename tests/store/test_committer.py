"""Commits that several jobs share."""

import threading

import pytest
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from counterfoil.journal import chains, tables
from counterfoil.kernel import crash_points


def add(name, error=None):
    def work(tx):
        chains.create(tx, "default", name)
        if error:
            raise error
        return name

    return work


@pytest.fixture
def together(sqlite_world, monkeypatch):
    """Commits the jobs as one batch. Gives their futures, the chains that they left, and how many commits it took."""
    monkeypatch.setattr("counterfoil.store.committer.LONGEST_BATCH_SECONDS", 60)
    committer = sqlite_world.services.runtime.committer

    def commit(*jobs, urgent=None):
        points, begun, all_waiting = [], threading.Event(), threading.Event()

        def first(tx):
            begun.set()
            all_waiting.wait(30)
            return jobs[0](tx)

        with sqlite_world.tx():
            pass
        monkeypatch.setattr(crash_points, "listeners", [points.append])
        futures = [committer.submit(first)]
        begun.wait(30)
        futures += [committer.submit(job, urgent=job is urgent) for job in jobs[1:]]
        all_waiting.set()
        outcomes = [type(error) if (error := each.exception(30)) else each.result() for each in futures]
        with sqlite_world.services.store.read() as tx:
            return outcomes, set(tx.execute(select(tables.chains.c.id)).scalars()), points.count("after_commit")

    return commit


def test_a_job_that_raises_is_undone_alone(together):
    assert together(add("a"), add("b", ValueError()), add("c")) == (["a", ValueError, "c"], {"a", "c"}, 1)


def test_the_first_job_takes_no_other_down_with_it(together):
    assert together(add("a", KeyError()), add("b"), add("c")) == ([KeyError, "b", "c"], {"b", "c"}, 1)


def test_no_job_is_told_that_it_committed_when_the_database_has_failed_the_batch(together):
    def violate(tx):
        tx.execute(tables.chains.insert().values(id="a", tenant="default", length=0, epoch=0))

    assert together(add("a"), violate, add("c")) == ([IntegrityError, IntegrityError, "c"], {"c"}, 1)


def test_what_a_failed_job_left_for_the_commit_is_dropped(together):
    acted = []

    def leave(name, error=None):
        def work(tx):
            tx.write_last(lambda tx, names: chains.create(tx, "default", *names), name)
            tx.before_commit(acted.extend, [name])
            if error:
                raise error

        return work

    assert together(leave("a"), leave("b", ValueError()), leave("c"))[1] == {"a", "c"}
    assert acted == ["a", "c"]


def test_an_urgent_job_goes_ahead_of_those_that_wait(together):
    order = []
    jobs = [lambda _, name=name: order.append(name) for name in "abc"]

    together(*jobs, urgent=jobs[2])

    assert order == ["a", "c", "b"]

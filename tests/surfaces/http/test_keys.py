"""Idempotency keys on writes."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import select

import counterfoil
from counterfoil.journal import part_erasure
from counterfoil.journal.tables import parts, retained
from tests.support.serving import serving


def refusal(call, **fields):
    with pytest.raises(counterfoil.Error) as raised:
        call(**fields)
    return raised.value.code


def test_racing_repeats_of_a_write_take_effect_once_and_get_one_reply(shop_on_each_database):
    shop = shop_on_each_database
    with serving(shop) as served, ThreadPoolExecutor(6) as threads:
        key = {"idempotency-key": "k"}
        added = list(threads.map(lambda _: served.post("users.add", shop.admin, key, name="ann"), range(6)))
        started = list(threads.map(lambda _: served.post("runs.start", shop.clerk, key, prompt="Hi"), range(6)))

        assert {reply.status_code for reply in added + started} == {200}
        assert len({reply.text for reply in added}) == len({reply.json()["id"] for reply in started}) == 1
        for name, fields in (("users.add", {"name": "bo"}), ("runs.start", {"prompt": "Bye"})):
            token = shop.admin if name == "users.add" else shop.clerk
            assert served.post(name, token, key, **fields).json()["error"]["code"] == "key_conflict"
        assert served.post("runs.start", shop.manager, key, prompt="Hi").json()["owner"] == "manager"
    assert shop.verify().ok


def test_a_refused_request_leaves_its_key_free_and_a_fork_is_made_once(shop):
    once = shop.with_key("k")
    assert refusal(once.runs.fork, id="run_absent") == "run_not_found"
    run = shop.run("Hi")

    fork = once.runs.fork(run.id)
    shop.restart()

    assert shop.with_key("k").runs.fork(run.id).id == fork.id
    assert len(shop.runs.list().items) == 2


def test_a_client_keeps_its_key_when_it_becomes_another_caller(shop):
    once = shop.with_key("k")

    for clerk in (once.as_user("clerk"), once.as_token(shop.clerk)):
        clerk.runs.start("Hi")

    assert shop.as_user("clerk").with_key("k").runs.start("Hi").id == shop.runs.list().items[0].id
    assert len(shop.runs.list().items) == 1


def test_a_request_that_was_cut_off_is_not_run_again(shop, monkeypatch):
    run = shop.run("Hi")
    with monkeypatch.context() as patch:
        patch.setattr("counterfoil.app.idempotency.IdempotentCall.finish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            shop.with_key("k").runs.fork(run.id)

    assert refusal(shop.with_key("k").runs.fork, id=run.id) == "key_in_use"
    assert len(shop.runs.list().items) == 2


def test_a_new_token_is_made_once_and_its_secret_is_never_stored(shop):
    made = shop.with_key("k").tokens.create("clerk")
    assert refusal(shop.with_key("k").tokens.create, user="clerk") == "reply_not_kept"
    assert len(shop.tokens.list().items) == 4
    files = [path for path in shop.services.folder.data.rglob("*") if path.is_file()]
    assert any(made.id.encode() in path.read_bytes() for path in files)
    assert not any(made.token.encode() in path.read_bytes() for path in files)


def test_a_reply_expires_but_its_key_does_not(shop_on_each_database):
    shop = shop_on_each_database
    clock = shop.stop_the_clock()
    shop.with_key("k").users.add("ann")
    clock.advance(timedelta(hours=24))

    assert refusal(shop.with_key("k").users.add, name="ann") == "reply_not_kept"
    shop.with_key("next").users.add("bo")
    with shop.tx() as tx:
        assert len(tx.execute(select(retained)).all()) == len(tx.execute(select(parts)).all()) == 2


def test_erasing_the_requester_s_content_reaches_an_approver_s_reply(shop):
    waiting = shop.as_user("clerk").tools.call("refund", arguments={"order": "PRIVATE", "amount": 1})
    approve, id = shop.as_user("manager").with_key("k").approvals.approve, waiting.approvals[0].id
    assert approve(id).arguments == approve(id).arguments == {"order": "PRIVATE", "amount": 1}

    with shop.tx() as tx:
        theirs = select(parts.c.id).where(parts.c.owner == shop.as_user("clerk").users.whoami().id)
        ids = set(tx.execute(theirs).scalars())
        part_erasure.destroy(tx, shop.services.keys, ids | part_erasure.derived_from(tx, ids))
        assert not any(b"PRIVATE" in (row.content or b"") for row in tx.execute(select(parts)))
    assert refusal(approve, id=id) == "reply_not_kept"
    assert shop.verify().ok

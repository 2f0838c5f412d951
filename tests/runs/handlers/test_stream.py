"""A run's stream of typed events, from this process, another one, and a server."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from sqlalchemy import select

import counterfoil
from counterfoil import Invalid, NotFound, ToolContext, tool
from counterfoil.runs.storage.tables import live_output
from counterfoil.testing import Cut, LoopbackProvider, call, say, together
from tests.support.fleet import until
from tests.support.serving import bearer, serving, token_of
from tests.support.shop import MANAGERS, REFUND_A1


@tool
def pay(ctx: ToolContext, invoice: str) -> dict[str, str]:
    """Pay an invoice."""
    ctx.progress("Sending to the bank")
    return {"receipt": "R-1"}


def paying(shop):
    shop.restart(tools=[pay])
    shop.configure([together(say("One moment."), call("pay", invoice="I-7")), "Paid."], agent={"tools": ["pay"]})


def outline(events):
    """The types in order, with pieces of text joined."""
    lines = []
    for event in events:
        if event.type == "text" and lines and lines[-1][0] == "text":
            lines[-1] = ("text", lines[-1][1] + event.text)
        else:
            lines.append((event.type, getattr(event, "text", None)))
    return lines


PAID = [
    ("text", "One moment."),
    ("call_started", None),
    ("progress", "Sending to the bank"),
    ("call_finished", None),
    ("text", "Paid."),
    ("ended", None),
]


@contextmanager
def halting_provider():
    """Streams "Hel", and "lo." only once it is told to."""
    go_on = threading.Event()

    def chunk(delta, finish=None):
        return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n".encode()

    def serve():
        with listener.accept()[0] as peer:
            peer.recv(1 << 16)
            peer.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + chunk({"content": "Hel"}))
            go_on.wait(30)
            peer.sendall(chunk({"content": "lo."}, "stop") + b"data: [DONE]\n\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", go_on=go_on.set)


def test_with_no_worker_a_stream_carries_its_run_on_and_tells_everything_in_order(sqlite_shop):
    paying(sqlite_shop)
    run = sqlite_shop.runs.start("Pay I-7")

    events = list(sqlite_shop.runs.stream(run.id))

    assert outline(events) == PAID
    by_type = {event.type: event for event in events}
    assert (by_type["call_started"].tool, by_type["call_started"].arguments) == ("pay", {"invoice": "I-7"})
    assert (by_type["call_finished"].state, by_type["call_finished"].result) == ("succeeded", {"receipt": "R-1"})
    assert by_type["ended"].run.output == "Paid."
    rest = sqlite_shop.runs.stream(run.id, cursor=by_type["call_finished"].cursor)
    assert outline(rest) == PAID[-2:]


def test_text_reaches_a_reader_of_another_process_before_the_reply_is_whole_and_is_not_left_behind(shop):
    with halting_provider() as provider, shop.open() as elsewhere:
        shop.configure(provider=provider)
        run = shop.runs.start("Hi")
        driving = threading.Thread(target=elsewhere.runs.wait, args=(run.id,))
        driving.start()
        until(lambda: shop.runs.show(run.id).state == "running")
        events = shop.runs.stream(run.id)

        assert next(events).text == "Hel"
        provider.go_on()
        assert outline(events) == [("text", "lo."), ("ended", None)]
        driving.join()

    with shop.tx() as tx:
        assert not tx.execute(select(live_output).where(live_output.c.content.is_not(None))).all()


def test_a_reader_that_leaves_stops_nothing(sqlite_shop):
    with halting_provider() as provider:
        sqlite_shop.configure(provider=provider)
        run = sqlite_shop.runs.start("Hi")
        assert next(sqlite_shop.runs.stream(run.id)).text == "Hel"
        provider.go_on()

        until(lambda: sqlite_shop.runs.show(run.id).output == "Hello.")


def test_a_reply_that_was_cut_off_is_taken_back(sqlite_shop):
    with LoopbackProvider(["A long answer, in a good many pieces, so that some arrive."]) as provider:
        sqlite_shop.configure(provider=provider)
        provider.fail_next(Cut())
        run = sqlite_shop.run("Hi")
    told_of_three_characters_of_the_first = "4.1.3.0"

    events = list(sqlite_shop.runs.stream(run.id, cursor=told_of_three_characters_of_the_first))

    assert outline(events) == [("text_discarded", None), ("text", run.output), ("ended", None)]


def test_a_stream_ends_at_an_approval_and_goes_on_after_it(sqlite_shop):
    sqlite_shop.stock(approval=MANAGERS)
    sqlite_shop.configure([REFUND_A1, "Done."])
    clerk, manager = sqlite_shop.staff()
    run = clerk.runs.start("Refund A1")

    waiting, ended = clerk.runs.stream(run.id)
    assert (waiting.type, ended.run.state) == ("waiting", "waiting")
    with pytest.raises(NotFound):
        next(manager.runs.stream(run.id))
    manager.approvals.approve(waiting.run.approvals[0].id, detach=True)

    after = [kind for kind, _ in outline(clerk.runs.stream(run.id, cursor=ended.cursor))]
    assert after == ["call_started", "call_finished", "text", "ended"]


def test_an_auditors_stream_drives_nothing_and_a_missing_key_is_reported(sqlite_shop):
    sqlite_shop.users.add("eve", role="auditor")
    sqlite_shop.configure(provider=SimpleNamespace(url="http://127.0.0.1:1/v1"), model={"api_key_env": "NO_SUCH_KEY"})
    run = sqlite_shop.runs.start("Hi")

    assert sqlite_shop.as_user("eve").runs.updates(run.id, wait="100ms").items == []
    assert "run.taken" not in sqlite_shop.kinds(run)
    with pytest.raises(Invalid, match="NO_SUCH_KEY"):
        list(sqlite_shop.runs.stream(run.id))


def test_a_server_gives_the_same_stream_to_the_async_client_and_as_server_sent_events(sqlite_shop):
    paying(sqlite_shop)
    token = token_of(sqlite_shop, "clerk")
    run = sqlite_shop.as_user("clerk").runs.start("Pay I-7")

    async def read(url):
        async with counterfoil.connect_async(url, token=token) as server:
            reading = asyncio.ensure_future(collect(server.runs.stream(run.id)))
            await asyncio.to_thread(sqlite_shop.runs.wait, run.id)
            return await reading

    async def collect(events):
        return [event async for event in events]

    with serving(sqlite_shop) as served:
        events = asyncio.run(read(served.url))
        frames = served.http.get(f"/v1/runs/{run.id}/stream", headers=bearer(token)).text
        again = served.http.get(
            f"/v1/runs/{run.id}/stream", headers=bearer(token) | {"last-event-id": events[-1].cursor}
        )

    recorded = [each for each in PAID if each[0] != "progress"]
    assert [each for each in outline(events) if each[0] != "progress"] == recorded
    kinds = [line.removeprefix("event: ") for line in frames.splitlines() if line.startswith("event: ")]
    assert [kind for kind in kinds if kind != "progress"] == [kind for kind, _ in recorded]
    assert again.status_code == 204


def test_an_observed_remote_run_tells_of_text_before_the_reply_is_whole(sqlite_shop):
    heard = []

    def observe(event):
        heard.append(event.text)
        provider.go_on()

    with halting_provider() as provider, serving(sqlite_shop, drives=True) as served:
        sqlite_shop.configure(provider=provider)
        with counterfoil.connect(served.url, token=token_of(sqlite_shop, "clerk")) as clerk:
            run = clerk.observed_by(observe).run("Hi")

    assert (heard, run.output) == (["Hel", "lo."], "Hello.")


def test_run_with_a_url_prints_progress_and_a_token_that_cannot_read_still_gets_its_answer(sqlite_shop, monkeypatch):
    paying(sqlite_shop)

    def run(*scopes):
        monkeypatch.setenv("COUNTERFOIL_TOKEN", token_of(sqlite_shop, "clerk", scopes=scopes))
        return sqlite_shop.cli("run", "Pay I-7", "--url", served.url)

    with serving(sqlite_shop, drives=True) as served:
        reading, blind = run(), run("runs:write")

    assert reading.stderr.splitlines()[:2] == ['  Calling pay(invoice="I-7")', "  Sending to the bank"]
    assert (reading.stdout, blind.stdout, "Calling" in blind.stderr) == (b"Paid.\n", b"Paid.\n", False)

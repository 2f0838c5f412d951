"""What a whole run needs from a provider's record."""

import pytest

from counterfoil.testing import LoopbackProvider, Status, call
from tests.support.shop import REFUND_A1


def test_another_process_sends_the_headers_that_the_store_never_held(sqlite_shop, monkeypatch):
    shop = sqlite_shop
    monkeypatch.setenv("TEAM", "secret-team")
    with LoopbackProvider([REFUND_A1, "Done."]) as provider:
        provider.fail_next(Status(503, {"retry-after": "0"}, "secret-team and secret-pass are busy"))
        shop.configure(provider=provider, model={"headers": {"X-Team": "${TEAM}", "X-Pass": "secret-pass"}})
        shop.killed("run", "Refund A1", point="after_model")
        run = shop.runs.resume(id=shop.runs.list().items[0].id)

    assert (run.state, len(shop.effects())) == ("succeeded", 1)
    sent = [(request.headers["x-team"], request.headers["x-pass"]) for request in provider.requests]
    assert sent == [("secret-team", "secret-pass")] * 3
    stored = b"".join(path.read_bytes() for path in (shop.root / ".counterfoil").rglob("*") if path.is_file())
    assert b"secret-team" not in stored
    assert b"secret-pass" not in stored


def test_a_long_request_is_charged_at_its_tier(sqlite_shop):
    price = {"input": 1, "output": 2, "tiers": [{"above": 1000, "input": 10, "output": 20}]}
    sqlite_shop.configure([{"text": "Done.", "usage": {"input": 2000, "output": 100}}], model={"price": price})
    assert sqlite_shop.run("Hi").usage.cost == pytest.approx(0.022)


def test_mistral_never_gets_a_users_message_straight_after_a_result(sqlite_shop):
    with LoopbackProvider([call("look_up", order="A1")] * 2, provider="mistral") as provider:
        sqlite_shop.configure(provider=provider, model={"provider": "mistral"}, agent={"max_steps": 1})
        first = sqlite_shop.run("Look up A1")
        sqlite_shop.run("Go on", thread=first.thread)

    roles = [message["role"] for message in provider.requests[-1].json["messages"]]
    assert roles[roles.index("tool") :][:3] == ["tool", "assistant", "user"]
    assert provider.refusals == []

import json
import socket
import time

import pytest

from counterfoil.app import registry
from counterfoil.kernel.errors import Throttled
from counterfoil.kernel.operation import Exposure
from counterfoil.project.settings import Settings
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.rate_limits import RateLimit
from tests.support.serving import bearer, serving

PATHS = ["/v1/runs/list", "/v1/runs/run_1/events", "/openapi.json", "/healthz", "/metrics", "/mcp", "/a2a", "/nowhere"]


def code(response):
    error = response.json()["error"]
    a2a = error.get("data")  # There the code is JSON-RPC's, and ours is beside it.
    return response.status_code, a2a[0]["metadata"]["code"] if a2a else error["code"]


def test_a_crowd_looks_at_the_store_less_often_and_a_quiet_crowd_less_often_still():
    dispatcher, now = AsyncDispatcher(None, Settings), time.monotonic()
    dispatcher._streams.held = 1
    assert dispatcher.least_pause(now - 3600) == 0.1
    dispatcher._streams.held = 200
    assert (dispatcher.least_pause(now + 3600), dispatcher.least_pause(now - 3600)) == (4, 20)


def test_every_path_refuses_other_hosts_and_origins(shop):
    shop.configure('[server]\nallowed_hosts = ["agents.test"]\nallowed_origins = ["https://app.test"]')
    with serving(shop) as served:
        for path in PATHS:
            for host in ("other.test", "localhost.other.test", "localhost@other.test", "localhost:80/x"):
                assert code(served.http.get(path, headers={"host": host})) == (421, "host_not_allowed")
            for origin in ("https://other.test", "null", "http://127.0.0.1:1"):
                assert code(served.http.post(path, headers={"origin": origin})) == (403, "origin_not_allowed")

        for headers in ({"host": "Agents.test:443"}, {"origin": served.url}, {"origin": "https://app.test"}):
            assert served.post("runs.list", shop.clerk, headers).status_code == 200
        asking = {"origin": "https://app.test", "access-control-request-method": "POST"}
        allowed = served.http.options("/v1/runs/list", headers=asking).headers["access-control-allow-origin"]
        assert allowed == "https://app.test"


def test_anonymous_callers_reach_only_public_operations_and_nobody_reaches_local_ones(shop, served):
    documented = served.http.get("/openapi.json").json()["paths"]
    for name, operation in registry.operations().items():
        assert ("/v1/" + name.replace(".", "/") in documented) == (operation.exposure is not Exposure.LOCAL)
        if operation.exposure is Exposure.LOCAL:
            assert code(served.post(name, shop.admin)) == (404, "unknown_operation")
        elif operation.exposure is Exposure.AUTHENTICATED:
            refusal = served.post(name)
            assert code(refusal) == (401, "token_needed")
            assert refusal.headers["www-authenticate"].startswith("Bearer ")
        else:
            assert served.post(name).status_code != 401


def test_a_revoked_token_stops_working_at_once(shop, served):
    made = shop.tokens.create("clerk")
    assert served.post("runs.list", made.token).status_code == 200
    shop.tokens.revoke(made.id)
    assert code(served.post("runs.list", made.token)) == (401, "invalid_token")
    assert code(served.http.get("/healthz", headers={"authorization": "Basic eDp5"})) == (401, "invalid_token")


def test_public_only_serves_nothing_else_and_makes_no_database(sqlite_world):
    with serving(sqlite_world, public_only=True) as served:
        for name, operation in registry.operations().items():
            if operation.exposure is not Exposure.PUBLIC:
                assert code(served.post(name, "cft_any")) == (404, "unknown_operation")
        assert served.http.get("/v1/runs/run_1/events").status_code == 404
        assert served.http.get("/healthz").status_code == 200
    assert not sqlite_world.services.folder.data.exists()


@pytest.mark.parametrize("chunked", [False, True])
def test_bodies_are_capped_whether_or_not_they_state_a_length(shop, chunked):
    shop.configure("[server]\nmax_body_bytes = 100000")
    with serving(shop) as served:

        def status(size, token):
            body = b"{}".ljust(size)
            content = iter([body[:9], body[9:]]) if chunked else body
            return served.http.post("/v1/runs/list", content=content, headers=bearer(token)).status_code

        assert [status(size, None) for size in (65_536, 65_537)] == [401, 413]
        assert [status(size, shop.clerk) for size in (100_000, 100_001)] == [200, 413]


def test_writes_are_limited_for_each_user_and_posts_for_all_strangers_together(shop):
    shop.configure("[server]\nwrites_per_minute = 2")
    with serving(shop) as served:
        tokens = [shop.clerk, shop.tokens.create("clerk").token, shop.clerk, shop.manager]
        replies = [served.post("runs.start", token, prompt="Hi") for token in tokens]
        assert [reply.status_code for reply in replies] == [200, 200, 429, 200]
        assert 1 <= int(replies[2].headers["retry-after"]) <= 60
        assert served.post("answers.ask", shop.clerk, question="Why?", engine="standard").status_code == 429
        assert len(served.post("runs.list", shop.clerk).json()["items"]) == 2
        assert [served.post("runs.list").status_code for _ in range(3)] == [401, 401, 429]
        assert served.http.get("/healthz").status_code == 200


def test_a_limit_lifts_when_it_said_it_would():
    now = 0.0
    rate = RateLimit(1, lambda: now)
    rate.spend("ann")
    now = 20.5
    with pytest.raises(Throttled) as refusal:
        rate.spend("ann")
    now += refusal.value.retry_after
    assert now == 60.5
    rate.spend("ann")


def test_bad_bodies_are_refused_without_being_repeated(shop, served):
    bodies = [b"[" * 100_000, b'{"a":' * 70 + b"1" + b"}" * 70, b"\xff\xfe{", b"[]", b'{"limit": NaN}', b"SECRET"]
    bodies += [json.dumps(fields).encode() for fields in ({"limit": "SECRET"}, {"state": "SECRET"})]
    for body in bodies:
        refusal = served.http.post("/v1/runs/list", content=body, headers=bearer(shop.clerk))
        assert refusal.status_code == 400
        assert "SECRET" not in refusal.text
    for path in ("/mcp", "/a2a"):
        assert code(served.http.post(path, content=bodies[1], headers=bearer(shop.clerk))) == (400, "invalid_json")


def test_only_anonymous_gets_may_be_cached(shop, served):
    assert "max-age" in served.http.get("/openapi.json").headers["cache-control"]
    for response in (served.http.get("/openapi.json", headers=bearer(shop.clerk)), served.post("runs.list")):
        assert response.headers["cache-control"] == "no-store"


def test_clients_that_stall_mid_request_hold_up_nobody(shop, served):
    stalled = [socket.create_connection(("127.0.0.1", served.port)) for _ in range(100)]
    try:
        for connection in stalled:
            connection.sendall(b"POST /v1/runs/list HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        assert served.post("runs.list", shop.clerk).status_code == 200
    finally:
        for connection in stalled:
            connection.close()


def test_metrics_count_calls_and_are_for_overseers(shop, served):
    served.post("runs.show", shop.clerk, id="run_absent")
    assert [served.http.get("/metrics", headers=bearer(each)).status_code for each in (None, shop.clerk)] == [401, 403]
    metrics = served.http.get("/metrics", headers=bearer(shop.admin)).text
    assert 'counterfoil_calls_total{operation="runs.show",outcome="run_not_found"} 1.0' in metrics

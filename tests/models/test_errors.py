import asyncio
import socket
from datetime import timedelta

import pytest

from counterfoil.kernel.errors import Invalid
from counterfoil.models.client import check_ready
from counterfoil.models.contract import Reply
from counterfoil.models.http import response_body
from counterfoil.testing.provider import Cut, Drop, Hang, Status
from counterfoil.testing.script import call
from tests.models.conversation import Conversation, sse

SOON = timedelta(milliseconds=200)


@pytest.mark.parametrize(
    ("fault", "kind", "code"),
    [
        *((Status(code), "transient", "provider_error") for code in (408, 409, 500, 502, 503, 529)),
        (Status(429), "transient", "provider_rate_limited"),
        (Status(503, body="<html>Busy</html>"), "transient", "provider_error"),
        (Status(429, body={"error": {"code": "insufficient_quota", "message": "No."}}), "refused", "provider_quota"),
        (Status(400, body={"error": {"message": "Your credit balance is too low"}}), "refused", "provider_quota"),
        (Status(500, {"x-should-retry": "false"}), "refused", "provider_error"),
        (Status(400, {"x-should-retry": "true"}), "transient", "provider_refused"),
        (Status(402), "refused", "provider_quota"),
        (Status(400, body=[{"error": {"code": "context_length_exceeded"}}]), "refused", "context_too_long"),
        (Status(400), "refused", "provider_refused"),
        (Status(401), "refused", "provider_unauthorized"),
        (Status(403), "refused", "provider_unauthorized"),
        (Status(404, body=b"\xff\x00"), "refused", "provider_not_found"),
        (Status(307, {"Location": "/v1/responses"}), "refused", "provider_redirected"),
        (Status(200, {"Content-Type": "text/html"}, "<!doctype html>"), "refused", "provider_malformed"),
        *((Status(200, body=body), "refused", "provider_malformed") for body in ("", "OK", "{", [], {}, {"id": 1})),
        (Status(200, body={"error": {"type": "overloaded_error"}}), "transient", "provider_error"),
        (sse({"type": "error", "error": {"type": "overloaded_error"}}), "transient", "provider_error"),
        (sse({"type": "error", "error": {"type": "invalid_request_error"}}), "refused", "provider_refused"),
        (sse(), "lost", "reply_lost"),
        (sse(b"[DONE]"), "lost", "reply_lost"),
        (sse(b"{damaged"), "lost", "reply_lost"),
        (Drop(), "lost", "reply_lost"),
        (Cut(), "lost", "reply_lost"),
    ],
)
def test_each_fault_is_one_request_and_one_failure_that_says_what_to_do(provider, api, fault, kind, code):
    talk = Conversation.at(provider.url, api)
    provider.fail_next(fault)

    failure = talk.ask()

    assert (failure.kind, failure.code) == (kind, code)
    assert provider.url in failure.message
    assert failure.hint
    assert len(provider.requests) == 1
    assert talk.ask().said.text == "Hello there."


def test_two_dropped_connections_take_three_attempts_and_nothing_is_resent(provider, api, stream):
    talk = Conversation.at(provider.url, api, stream=stream)
    talk.ask()  # A library is likeliest to resend on a connection that it has used before.
    body = talk.user("Again").body
    provider.fail_next(Drop(), Drop())

    assert [talk.ask().kind, talk.ask().kind, talk.ask().stop] == ["lost", "lost", "end"]
    assert [request.body for request in provider.requests[1:]] == [body] * 3


def test_a_reply_that_breaks_off_inside_a_call_yields_no_call(provider, api, stream):
    provider.script = [call("refund", order="A1", amount=400)]
    provider.fail_next(Cut())
    assert Conversation.at(provider.url, api, stream=stream).ask().kind == "lost"


def test_an_error_after_part_of_a_reply_is_lost_since_that_part_may_be_billed(provider):
    begun = {"choices": [{"delta": {"content": "Hel"}}]}
    provider.fail_next(sse(begun, {"error": {"message": "Overloaded"}}))
    failure = Conversation.at(provider.url, "openai-chat").ask()
    assert failure.kind == "lost"
    assert "Overloaded" in failure.message


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "1500"}, 1.5),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:30 GMT", "Date": "Wed, 21 Oct 2015 07:28:00 GMT"}, 30),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:30 GMT"}, 0),
        ({"Retry-After": "1e30"}, 86_400),
        *(({"Retry-After": junk}, None) for junk in ("soon", "-1", "nan", "")),
    ],
)
def test_the_wait_that_a_provider_asks_for_is_passed_on(provider, headers, seconds):
    provider.fail_next(Status(429, headers))
    failure = Conversation.at(provider.url, "openai-chat").ask()
    assert (failure.status, failure.request_id) == (429, "req_1")
    assert failure.retry_after == (None if seconds is None else timedelta(seconds=seconds))


def test_a_port_that_nobody_listens_on_is_unreachable(api):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        failure = Conversation.at(f"http://127.0.0.1:{reserved.getsockname()[1]}/v1", api).ask()
    assert (failure.kind, failure.code) == ("transient", "provider_unreachable")


def test_a_name_that_does_not_resolve_is_unreachable(monkeypatch):
    def no_such_host(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_host)
    failure = Conversation.at("http://localhost/v1", "openai-chat").ask()
    assert (failure.kind, failure.code) == ("transient", "provider_unreachable")
    assert "not known" in failure.message


@pytest.mark.parametrize("url", ["http://[::1/v1", "http://127.0.0.1:port/v1", "http://127.0.0.1:99999", "http://a..b"])
def test_an_impossible_address_is_refused(url):
    assert Conversation.at(url, "openai-chat").ask().code == "invalid_base_url"


def test_the_key_is_sent_in_its_header_and_never_repeated(provider, api, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-secret-123\r\n")
    talk = Conversation.at(provider.url + "/?version=private", api, api_key_env="MY_KEY")
    provider.fail_next(Status(401, body="Wrong key sk-sec***123"), Status(400, body="Bad \x1b[2J sk-secret-123"))

    unauthorized, refused = talk.ask(), talk.ask()

    headers = provider.requests[0].headers
    assert (headers["x-api-key"], headers["authorization"]) == (
        ("sk-secret-123", None) if api == "anthropic" else (None, "Bearer sk-secret-123")
    )
    assert provider.requests[0].path.endswith("s?version=private")
    assert "MY_KEY" in unauthorized.hint
    assert not any(secret in f"{unauthorized}{refused.message}" for secret in ("sk-sec", "private", "\x1b"))


@pytest.mark.parametrize("key", ["", "  ", "sk-a\nb", "\u201csk-a\u201d"])
def test_an_unusable_key_is_named_and_nothing_is_sent(provider, monkeypatch, key):
    monkeypatch.setenv("MY_KEY", key)
    talk = Conversation.at(provider.url, "anthropic", api_key_env="MY_KEY")

    with pytest.raises(Invalid, match="MY_KEY") as refusal:
        check_ready(talk.settings)

    assert refusal.value.code == talk.ask().code == "missing_api_key"
    assert "sk-a" not in str(refusal.value)
    assert provider.requests == []


def test_a_reply_has_a_largest_size(provider, api, stream, monkeypatch):
    monkeypatch.setattr(response_body, "MAX_REPLY_BYTES", 1 << 20)
    provider.script = ["x" * (1 << 20)]
    failure = Conversation.at(provider.url, api, stream=stream).ask()
    assert (failure.kind, failure.code) == ("refused", "reply_too_large")


def test_a_time_out_after_sending_is_lost(provider):
    provider.fail_next(Hang())
    failure = Conversation.at(provider.url, "anthropic").ask(timeout=SOON)
    assert (failure.kind, failure.code) == ("lost", "provider_timeout")


def test_a_time_out_before_sending_has_lost_nothing():
    with socket.create_server(("127.0.0.1", 0)) as silent:  # It never answers the TLS handshake.
        failure = Conversation.at(f"https://127.0.0.1:{silent.getsockname()[1]}/v1", "anthropic").ask(timeout=SOON)
    assert (failure.kind, failure.code) == ("transient", "provider_timeout")


@pytest.mark.parametrize("error", [BrokenPipeError, TimeoutError])
def test_what_a_callback_raises_is_not_mistaken_for_the_networks_fault(provider, error):
    def failing(_):
        raise error

    with pytest.raises(error):
        Conversation.at(provider.url, "openai-chat").ask(on_text=failing)


def background(provider, stream):
    return Conversation.at(provider.url, "openai-responses", background=True, stream=stream)


def test_a_background_id_is_given_first_and_fetches_the_reply_without_asking_again(provider, stream):
    talk = background(provider, stream)
    provider.fail_next(Hang())

    assert talk.abandon() == "resp_1"
    assert talk.retrieve("resp_1", timeout=SOON).code == "provider_timeout"

    provider.release()
    provider.fail_next(Status(503), Drop())
    reply = talk.retrieve("resp_1")
    assert (reply.said.text, reply.response_id) == ("Hello there.", "resp_1")
    assert [request.method for request in provider.requests].count("POST") == 1


def test_a_background_reply_is_awaited_and_heard_once(provider, stream):
    talk, ids = background(provider, stream), asyncio.Queue()
    assert talk.ask(on_response_id=ids.put).said.text == "".join(talk.heard) == "Hello there."
    assert (ids.get_nowait(), ids.empty()) == ("resp_1", True)


def test_a_background_stream_that_breaks_is_finished_by_polling(provider):
    talk = background(provider, stream=True)
    provider.fail_next(Cut())
    assert talk.ask().said.text == "".join(talk.heard) == "Hello there."
    assert talk.heard[0] == "Hello"
    assert [request.method for request in provider.requests] == ["POST", "GET"]


@pytest.mark.parametrize(
    ("faults", "kind"),
    [
        ([Status(404)], "lost"),
        ([Status(503)] * 5, "lost"),
        ([Status(401)], "refused"),
        ([Status(200, body={"status": "failed", "error": {"code": "server_error"}})], "transient"),
        ([Status(200, body={"status": "cancelled"})], "refused"),
    ],
)
def test_only_a_response_that_is_known_to_have_failed_is_transient(provider, faults, kind):
    provider.fail_next(*faults)
    assert background(provider, True).retrieve("resp_9").kind == kind


def test_a_connection_is_reused_and_one_closed_while_idle_is_not_a_failure(provider, api, stream):
    talk = Conversation.at(provider.url, api, stream=stream)
    talk.ask()
    talk.ask()
    provider.disconnect()

    assert isinstance(talk.ask(), Reply)
    first, second, third = (request.client_port for request in provider.requests)
    assert first == second != third


def test_a_reply_that_anthropic_says_to_discard_yields_no_call(provider):
    use = {"type": "tool_use", "id": "a", "name": "refund", "input": {}}
    provider.fail_next(Status(200, body={"content": [use], "stop_reason": "schema_enforcement_failed"}))

    failure = Conversation.at(provider.url, "anthropic").ask()

    assert (failure.kind, "did not fit the schema" in failure.message) == ("lost", True)

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from counterfoil.testing.provider import LoopbackProvider, Status
from counterfoil.testing.script import call, say
from tests.support.fleet import remote
from tests.support.postgres import free_port

SCRIPTS = {"default": [call("refund", pause=0.0123), say("Ana is refunded.")]}


@pytest.fixture
def collector():
    """An OTLP collector on the loopback, with the bodies that it has been sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def spans(collector):
    requests = map(ExportTraceServiceRequest.FromString, collector.bodies)
    return [span for each in requests for of in each.resource_spans for scope in of.scope_spans for span in scope.spans]


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


@pytest.mark.parametrize("content", [False, True])
def test_a_run_is_one_trace_with_content_only_if_asked(sqlite_world, fleet, collector, content):
    fleet.configure(scripts=SCRIPTS, more=f'[telemetry]\nendpoint = "{collector.url}"' + "\ncontent = true" * content)

    run = sqlite_world.cli("run", "Refund Ana", "--json").json

    asked, tool, answered, root = spans(collector)
    assert [each.name for each in (root, asked, tool)] == ["invoke_agent default", "chat", "execute_tool refund"]
    assert {(each.trace_id, each.parent_span_id) for each in (asked, tool, answered)} == {(root.trace_id, root.span_id)}
    assert attributes(root).items() >= {"counterfoil.run.id": run["id"], "counterfoil.run.state": "succeeded"}.items()
    used = sum(attributes(each)["gen_ai.usage.input_tokens"] for each in (asked, answered))
    assert used == run["usage"]["input_tokens"]
    assert tool.end_time_unix_nano - tool.start_time_unix_nano >= 12_300_000
    for words in (b"Refund Ana", b"0.0123", b"revision 1", b"Ana is refunded"):
        assert (words in b"".join(collector.bodies)) == content


def test_a_failure_is_marked_with_its_code(sqlite_world, fleet, collector):
    with LoopbackProvider() as provider:
        fleet.configure(more=f'[telemetry]\nendpoint = "{collector.url}/v1/traces"' + remote(provider))
        provider.fail_next(Status(400))
        run = sqlite_world.cli("run", "Hello", "--agent", "remote", "--json").json

    assert [(each.status.code, attributes(each)["error.type"]) for each in spans(collector)] == [(2, run["reason"])] * 2


def test_nothing_is_sent_unless_the_project_asks(sqlite_world, fleet, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)

    assert sqlite_world.cli("run", "Hello").status == 0
    assert collector.bodies == []


def test_a_collector_that_is_down_fails_no_run(sqlite_world, fleet, monkeypatch):
    monkeypatch.setattr("counterfoil.observability.tracing.EXPORT_SECONDS", 0.1)
    fleet.configure(more=f'[telemetry]\nendpoint = "http://127.0.0.1:{free_port()}"')

    assert sqlite_world.cli("run", "Hello").status == 0


def test_a_call_that_waits_is_not_marked_as_a_failure(sqlite_shop, collector):
    more = f'telemetry.endpoint = "{collector.url}"'
    sqlite_shop.configure([call("timers_sleep", duration="1d")], agent={"tools": ["timers.sleep"]}, more=more)

    sqlite_shop.cli("run", "Rest")

    assert [each.status.code for each in spans(collector)] == [0] * 3
    assert attributes(spans(collector)[1])["counterfoil.tool.waits_for"] == "timer"

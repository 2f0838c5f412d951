"""Against a server written with the SDK, over each transport and revision."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from counterfoil.project.folder import Folder
from counterfoil.project.settings import McpSettings
from counterfoil.tools.interface import Errored, OutcomeUnknown
from counterfoil.tools.mcp import connection
from counterfoil.tools.mcp.servers import McpServers
from tests.support.calling import Host, blocking, context, eventually
from tests.support.mcp_servers import LEGACY, MODERN, SHOP, configure


@pytest.fixture(scope="module")
def url():
    with subprocess.Popen([SHOP["command"], *SHOP["args"], "http"], stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
        server.kill()


@pytest.fixture(scope="module", params=[MODERN, LEGACY])
def revision(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == LEGACY:  # The SDK's server speaks both, and would otherwise be met on the newer.
            patch.setattr(connection, "Client", partial(connection.Client, mode="legacy"))
        yield request.param


@pytest.fixture(scope="module", params=["stdio", "http"])
def tools(request, revision, url, tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    configure(root, shop=SHOP if request.param == "stdio" else {"type": "http", "url": url})
    servers = McpServers(Folder.find(root))
    yield lambda **settings: {
        tool.spec.name.removeprefix("mcp:shop."): blocking(tool)
        for tool in servers.tools("shop", McpSettings(**{"sampling": True} | settings))
    }
    servers.close()


def test_every_tool_is_a_write_unless_its_annotations_are_trusted(tools):
    assert {tool.spec.effect for tool in tools().values()} == {"write"}
    trusted = tools(trust_annotations=True)
    assert [trusted[name].spec.effect for name in ("greet", "refund", "photo")] == ["read", "idempotent", "write"]
    spec = trusted["greet"].spec
    assert (spec.kind, spec.description, spec.input_schema["required"]) == ("mcp", "Greet a customer.", ["name"])


def test_a_result_is_its_structured_content_or_else_its_text(tools, revision):
    result = tools()["refund"].invoke(context(order="A1", note=None))
    assert result == {"order": "A1", "note": None, "key": "key-1", "revision": revision}
    assert tools()["greet"].invoke(context(name="Zoë\n世界")) == "Hello, Zoë\n世界"
    assert tools()["photo"].invoke(context()) == "[3,000 bytes of image/png, not shown]"


def test_a_tools_own_report_of_failure_does_not_say_that_nothing_happened(tools):
    with pytest.raises(Errored, match="There is no such order"):
        tools()["refund"].invoke(context(order="missing"))


def test_sampling_goes_to_the_run_whose_call_caused_it(tools):
    hosts = [Host(f"summary {n}") for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: tools()["summarise"].invoke(context(hosts[n], text=f"text {n}")), range(8)))
    assert results == [f"text {n}: summary {n}" for n in range(8)]
    assert [host.samples for host in hosts] == [[("Summarise.", [("user", f"text {n}")], 50)] for n in range(8)]


def test_stopping_a_call_cancels_it_at_the_server(tools, tmp_path):
    marker = tmp_path / "marker"
    ctx = context(marker=str(marker))
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(tools()["wait"].invoke, ctx)
        eventually(marker.exists)
        ctx.stop.set()
        with pytest.raises(OutcomeUnknown, match="'shop' had not answered"):
            call.result()
    eventually(lambda: marker.read_text() == "cancelled")


def test_sampling_is_refused_unless_it_is_allowed(tools):
    host = Host()
    with pytest.raises(Errored, match=r"sampling = true under \[mcp.shop\]"):
        tools(sampling=False)["summarise"].invoke(context(host, text="text"))
    assert host.samples == []

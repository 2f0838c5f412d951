"""An attachment reaches the model from every surface."""

import asyncio
import base64

import pytest

import counterfoil
from counterfoil import Attachment, tool
from counterfoil.testing import LoopbackProvider
from tests.support.files import pdf, png
from tests.support.peers import a2a, a2a_message, mcp, mcp_client
from tests.support.serving import serving, token_of

WRITTEN = base64.b64encode(png()).decode()
AS_JSON = {"prompt": "Look", "attachments": [{"data": WRITTEN, "media_type": "image/png", "name": "a.png"}]}


@pytest.fixture
def provider(sqlite_shop):
    with LoopbackProvider(["Seen."]) as provider:
        sqlite_shop.configure(provider=provider)
        yield provider


def test_each_surface_sends_the_model_the_same_request(sqlite_shop, provider, monkeypatch):
    shop, token = sqlite_shop, token_of(sqlite_shop, "clerk")
    file = shop.write("a.png", png())
    message = a2a_message("Look")
    message["message"]["parts"].append({"raw": WRITTEN, "mediaType": "image/png", "filename": "a.png"})

    shop.run("Look", attachments=[Attachment.from_path(file)])
    shop.cli("run", "Look", "--attach", file)
    with serving(shop, drives=True) as served, counterfoil.connect(served.url) as connection:
        connection.as_token(token).run("Look", attachments=[Attachment(png(), "image/png", "a.png")])
        served.post("project.run", token, **AS_JSON)
        mcp(served, token, "tools/call", {"name": "project_run", "arguments": AS_JSON | {"key": "k"}})
        a2a(served, token, "SendMessage", message)
        monkeypatch.setenv("COUNTERFOIL_TOKEN", token)
        shop.cli("run", "Look", "--attach", file, "--url", served.url)
        alone = a2a(served, token, "SendMessage", a2a_message({"raw": base64.b64encode(pdf()).decode()})).json()

    *alike, last = provider.requests
    assert [request.body for request in alike] == [alike[0].body] * 7
    assert (alike[0].attachments, last.attachments) == (
        [Attachment(png(), "image/png")],
        [Attachment(pdf(), "application/pdf")],
    )
    assert alone["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"


def test_the_command_line_names_a_file_that_it_cannot_attach_and_gives_back_one_that_it_did(sqlite_shop, provider):
    shop = sqlite_shop
    for file in (shop.root / "absent.png", shop.root, shop.write("notes.txt", "Hi"), shop.write("false.pdf", "Hi")):
        ran = shop.cli("run", "Look", "--attach", file)
        assert (ran.status, file.name in ran.stderr) == (2, True)
    assert shop.runs.list().items == []

    run = shop.cli("run", "Look", "--attach", shop.write("no-extension", pdf()), "--json").json
    id = shop.runs.attachments(run["id"]).items[0].id
    assert "no-extension" in shop.cli("runs", "attachments", run["id"]).text
    assert shop.cli("runs", "attachment", run["id"], id).stdout == pdf()


def test_an_mcp_client_gets_a_tools_files_and_a_result_that_breaks_its_schema(sqlite_shop):
    @tool
    def print_label() -> int:
        """Print a label."""
        return [png(), pdf()]

    async def use(served, token):
        async with mcp_client(served.url, token) as client:
            return await client.call_tool("print_label", {})

    sqlite_shop.restart(tools=[print_label])
    with serving(sqlite_shop, drives=True) as served:
        result = asyncio.run(use(served, token_of(sqlite_shop, "operator")))

    _, image, document = result.content
    assert (result.is_error, image.data, base64.b64decode(document.resource.blob)) == (False, WRITTEN, pdf())

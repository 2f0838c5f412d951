"""examples/accounts_payable, in a real browser."""

import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from playwright.sync_api import expect

from counterfoil.testing import LoopbackProvider, call, say, together
from tests.support.files import pdf

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
DIE_ONCE_PAID = "from counterfoil.kernel.crash_points import kill_at; kill_at(1, 'after_tool'); "


def accountant(request):
    """It pays again unless it is shown a receipt."""
    if [each.data for each in request.attachments] != [pdf()]:
        return say("There is no invoice.")
    if receipts := [each.result for each in request.calls if "Receipt" in each.result]:
        return say(f"It is paid. {receipts[0]}")
    return together(say("This is for <b>paper</b>."), call("pay", supplier="Acme", amount="1250.00"))


def test_an_invoice_is_approved_and_paid_once_though_the_server_is_killed_as_it_pays(browser, tmp_path):
    def serve(before=""):
        """Each server takes over the one socket, so the page finds the next where it left the last."""
        command = [sys.executable, "-c", before + "import uvicorn; uvicorn.main()", "accounts_payable.app:app"]
        command += ["--app-dir", EXAMPLES, "--fd", str(listener.fileno())]
        environment = os.environ | {"MODEL": "m", "MODEL_URL": provider.url}
        server = stack.enter_context(
            subprocess.Popen(command, cwd=tmp_path, env=environment, pass_fds=[listener.fileno()])
        )
        stack.callback(server.kill)
        return server

    def sign_in(who):
        page = stack.enter_context(browser.new_context()).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/")
        page.get_by_role("button", name=who).click()
        expect(page.get_by_label("Invoice")).to_be_visible()
        return page

    def submit(name, data):
        ann.get_by_label("Invoice").set_input_files({"name": name, "mimeType": "application/pdf", "buffer": data})
        ann.get_by_role("button", name="Submit").click()

    def payments():
        with closing(sqlite3.connect(tmp_path / "books.db")) as books:
            return books.execute("SELECT supplier, amount FROM payments").fetchall()

    with ExitStack() as stack:
        provider, trouble = stack.enter_context(LoopbackProvider(accountant)), []
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        first, ann = serve(DIE_ONCE_PAID), sign_in("Ann")

        submit("acme.pdf", pdf())
        expect(ann.get_by_role("status")).to_have_text("Waiting for a manager")
        bob = sign_in("Bob")
        expect(bob.get_by_text("ann asks to pay 1250.00 to Acme.")).to_be_visible()
        assert payments() == []

        bob.get_by_role("button", name="Approve").click()
        assert (first.wait(60), payments()) == (-9, [("Acme", 1250)])
        serve()

        expect(ann.get_by_role("status")).to_contain_text("succeeded")
        said = ann.locator("article div p:not(.step)")
        expect(said).to_have_text(["This is for <b>paper</b>.", "It is paid. Receipt R-1"])
        submit("broken.pdf", b"Not a PDF")
        expect(ann.get_by_role("alert")).to_contain_text("broken.pdf")
        assert (payments(), trouble, provider.refusals) == ([("Acme", 1250)], [], [])

"""examples/accounts_payable, in a real browser."""

import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from playwright.sync_api import expect

import counterfoil
from counterfoil.testing import LoopbackProvider, call, say, together
from tests.support.files import pdf

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
DIE_ONCE_PAID = "from counterfoil.kernel.crash_points import kill_at; kill_at(2, 'after_tool'); "  # 1 is the question.


def accountant(request):
    """It pays again unless it is shown a receipt."""
    if [each.data for each in request.attachments] != [pdf()]:
        return say("There is no invoice.")
    if receipts := [each.result for each in request.calls if "Receipt" in each.result]:
        return say(f"It is paid. {receipts[0].splitlines()[0]}")
    if not request.calls:
        return together(say("This is for <b>paper</b>."), call("questions_ask", text="Which cost centre?"))
    return call("pay", supplier="Acme", amount="1520.00", cost_centre=request.calls[0].result)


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
            return books.execute("SELECT supplier, amount, cost_centre FROM payments").fetchall()

    with ExitStack() as stack:
        provider, trouble = stack.enter_context(LoopbackProvider(accountant)), []
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        first, ann = serve(DIE_ONCE_PAID), sign_in("Ann")

        submit("acme.pdf", pdf())
        ann.get_by_label("Which cost centre?").fill("Sales")
        ann.get_by_role("button", name="Answer").click()
        expect(ann.get_by_role("status")).to_have_text("Waiting for a manager")
        bob = sign_in("Bob")
        expect(bob.get_by_text("ann asks to pay 1520.00 to Acme.")).to_be_visible()
        bob.get_by_label("Amount").fill("1250.00")
        bob.get_by_role("button", name="Approve").click()
        expect(bob.get_by_label("Amount")).to_have_count(0)
        cat = sign_in("Cat")
        expect(cat.locator("article p")).to_have_text(["ann asks to pay 1250.00 to Acme.", "1 of 2 approvals so far."])
        assert payments() == []

        cat.get_by_role("button", name="Approve").click()
        assert (first.wait(60), payments()) == (-9, [("Acme", 1250, "Sales")])
        serve()
        expect(ann.get_by_role("status")).to_have_text("Waiting for the bank", timeout=60_000)
        with counterfoil.open(tmp_path) as project:
            token = project.tokens.create(project.users.add("bank").name, scope=["calls:complete"]).token
        webhook = f"{ann.url}bank/P-1?receipt=R-1"
        tries = [ann.request.post(webhook, headers={"authorization": f"Bearer {each}"}) for each in ("x", token, token)]
        assert [each.status for each in tries] == [401, 200, 200]

        expect(ann.get_by_role("status")).to_contain_text("succeeded")
        said = ann.locator("article div p:not(.step)")
        expect(said).to_have_text(["This is for <b>paper</b>.", "It is paid. Receipt R-1"])
        submit("broken.pdf", b"Not a PDF")
        expect(ann.get_by_role("alert")).to_contain_text("broken.pdf")
        assert (payments(), trouble, provider.refusals) == ([("Acme", 1250, "Sales")], [], [])

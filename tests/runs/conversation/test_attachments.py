"""Images and PDFs in prompts and results, against providers that refuse what the real ones refuse."""

import base64
import hashlib
import itertools
import json
import sys

import pytest
from sqlalchemy import select

from counterfoil import Attachment, Conflict, Invalid, NotFound, tool
from counterfoil.journal.tables import parts
from counterfoil.testing import LoopbackProvider, Status, call, say, together
from tests.models.test_sdks import REQUEST_TYPES, fits
from tests.support import mcp_servers
from tests.support.bank import APIS, bodies
from tests.support.files import image, pdf, png
from tests.support.shop import toml

PHOTO = Attachment(png(seed=100), "image/png", "photo.png")
INVOICE = Attachment(pdf(), "application/pdf")
SCAN = call("scan", page=1)


@tool(effect="read")
def scan(page: int) -> Attachment:
    """Scan a page."""
    return Attachment(png(seed=page), "image/png", f"page-{page}.png")


@tool(effect="read")
def statement() -> dict:
    """Get the statement."""
    return {"total": 3, "file": Attachment(pdf(2), "application/pdf")}


@pytest.fixture
def desk(sqlite_bank):
    sqlite_bank.open_with(scan, statement)
    return sqlite_bank


def seen(request):
    return [each.data for each in request.attachments]


def stored(desk, data):
    with desk.tx() as tx:
        return sum(
            data in row or base64.b64encode(data) in row for row in tx.execute(select(parts.c.content)).scalars() if row
        )


def scanning(pages):
    steps = itertools.count(1)
    return lambda request: call("scan", page=page) if (page := next(steps)) <= pages else say("Done.")


def with_spare(desk, main, spare, apis, **more):
    table = {"api": apis[1], "model": "spare", "base_url": spare.url, **more}
    model = {"api": apis[0], "max_attempts": 1}
    desk.configure(provider=main, model=model, agent={"fallback": ["spare"]}, more=f"models.spare = {toml(table)}")


@pytest.mark.parametrize("api", APIS)
def test_the_sdks_types_accept_attachments_in_a_prompt_and_in_results(desk, api):
    images = [Attachment(image(kind), f"image/{kind}") for kind in ("jpeg", "gif", "webp")]
    with LoopbackProvider([together(SCAN, call("pay", invoice="I-7"), call("statement")), "Done."]) as provider:
        desk.configure(provider=provider, model={"api": api})
        run = desk.run("Pay this", attachments=[PHOTO, INVOICE, *images])
        desk.approvals.approve(run.approvals[0].id)
        run = desk.runs.wait(run.id)

    assert (run.output, provider.refusals) == ("Done.", [])
    assert all(fits(request.json, REQUEST_TYPES[api]) for request in provider.requests)
    last = provider.requests[-1]
    assert seen(last) == [PHOTO.data, INVOICE.data, *(each.data for each in images), png(seed=1), pdf(2)]
    assert [each.role for each in last.messages if each.attachments][1] == ("user" if api == "openai-chat" else "tool")
    assert last.messages[0].text == "Pay this\nphoto.png"
    assert json.loads(last.calls[2].result)["file"] == f"[attachment: {len(pdf(2)):,} bytes of application/pdf]"
    desk.check_record(run, bodies(provider))


@pytest.mark.parametrize("name", ["mistral", "gemini", "openrouter", "groq", "ollama", "deepseek", "azure"])
def test_each_provider_is_sent_only_what_it_takes_and_the_model_is_told_of_the_rest(desk, monkeypatch, name):
    monkeypatch.setenv("MADE_UP_KEY", "made-up")
    with LoopbackProvider([together(SCAN, call("statement")), SCAN, "Done."], provider=name) as provider:
        desk.configure(provider=provider, model={"provider": name, "api_key_env": "MADE_UP_KEY"})
        run = desk.run("Look", thread="t")
        last = [request for request in provider.requests if request.method == "POST"][-1]
        later = desk.run("Again", thread="t")

    assert (run.output, later.output, provider.refusals) == ("Done.", "Done.", [])
    takes_pdfs = name in ("mistral", "gemini", "openrouter")
    assert (png(seed=1) in seen(last), pdf(2) in seen(last)) == (name != "deepseek", takes_pdfs)
    assert ("application/pdf, which the model does not take" in last.text) != takes_pdfs


@pytest.mark.parametrize("apis", list(itertools.permutations(APIS, 2)), ids="+".join)
def test_attachments_follow_a_run_to_its_fallback_its_next_turn_and_its_fork(desk, apis):
    def going_down(request):
        main.fail_next(Status(503))
        return SCAN

    with LoopbackProvider(going_down) as main, LoopbackProvider([SCAN, "Done."]) as spare:
        with_spare(desk, main, spare, apis)
        run = desk.run("Pay this", attachments=[PHOTO, INVOICE], thread="t")
        desk.check_record(run, bodies(main, spare))
        main.script = ["Yes."]
        later = desk.run("Was it paid?", thread="t")
        desk.check_record(later, bodies(main)[-1:])
        fork = desk.runs.fork(run.id, at=0)

    assert (run.output, later.output, fork.output, main.refusals, spare.refusals) == ("Done.", "Yes.", "Yes.", [], [])
    assert seen(spare.requests[0]) == seen(main.requests[-2]) == [PHOTO.data, INVOICE.data, png(seed=1)]
    assert seen(main.requests[-1]) == [PHOTO.data, INVOICE.data]
    assert [stored(desk, data) for data in seen(spare.requests[0])] == [1, 1, 1]
    assert desk.runs.verify().ok


def test_an_erased_attachment_is_gone_from_the_store_and_from_the_next_turn(bank):
    bank.open_with(scan)
    with LoopbackProvider([SCAN, "Done."]) as provider:
        bank.configure(provider=provider)
        run = bank.run("Look", attachments=[PHOTO], thread="t")
        listed = bank.runs.attachments(run.id).items
        assert [base64.b64decode(bank.runs.attachment(run.id, each.id).base64) for each in listed] == seen(
            provider.requests[1]
        )
        bank.runs.erase(run.id)
        provider.script = ["Hello."]
        later = bank.run("And now?", thread="t")

    assert (later.output, seen(provider.requests[-1]), ".png" in provider.requests[-1].text) == ("Hello.", [], False)
    traces = (PHOTO.data, png(seed=1), b"photo.png", hashlib.sha256(PHOTO.data).hexdigest().encode())
    assert [stored(bank, each) for each in traces] == [0, 0, 0, 0]
    assert [(each.erased, each.name) for each in bank.runs.attachments(run.id).items] == [(True, None)] * 2
    with pytest.raises(Conflict, match="erased"):
        bank.runs.attachment(run.id, listed[0].id)
    assert bank.runs.check(run.id).ok
    assert bank.runs.verify().ok


def test_forgetting_what_a_prompt_said_takes_its_attachment_too(desk):
    fact = "My passport number is QX7741903."
    desk.configure([call("memory_add", text=fact), "Noted."], agent={"tools": ["memory.add"]})
    run = desk.run(fact, attachments=[PHOTO])

    desk.memory.forget(desk.memory.list().items[0].id)

    assert (desk.runs.show(run.id).prompt, stored(desk, PHOTO.data)) == ("[erased]", 0)


def test_an_export_with_a_changed_or_respelt_attachment_does_not_verify(desk):
    desk.configure(["Done."])
    export = desk.runs.export(desk.run("Look", attachments=[PHOTO]).id).content
    written = base64.b64encode(PHOTO.data).decode()

    def verifies(replacement):
        return desk.verify(str(desk.write("run.jsonl", export.replace(written, replacement).encode()))).ok

    others = (base64.b64encode(png(seed=2)).decode(), f"{written[:8]} {written[8:]}", written[:-3], "é")
    assert (export.count(written), verifies(written), any(map(verifies, others))) == (1, True, False)


def test_only_who_may_read_a_run_may_read_its_attachments(desk):
    desk.configure(["Done."])
    clerk, manager = desk.staff()
    run, other = clerk.run("Look", attachments=[PHOTO]), manager.run("Hello")
    id = clerk.runs.attachments(run.id).items[0].id

    for through in (run, other):
        with pytest.raises(NotFound):
            manager.runs.attachment(through.id, id)


@pytest.mark.parametrize("scripted", [False, True])
def test_an_image_counts_by_its_pixels_and_not_by_its_base64(desk, scripted):
    large = Attachment(png((1000, 1000)), "image/png")
    with LoopbackProvider([SCAN, "Done."], context_window=16_000) as provider:
        limits = {"max_tokens": 12_000, "max_history_bytes": 20_000}
        desk.configure([SCAN, "Done."], provider=None if scripted else provider, agent=limits)
        run = desk.run("Look", attachments=[large])
        desk.configure(provider=provider, agent=limits)
        too_many = desk.run("Look", attachments=[Attachment(pdf(10), "application/pdf")])

    assert (run.output, "history.rewritten" in desk.kinds(run)) == ("Done.", False)
    assert (too_many.state, too_many.reason, too_many.usage.model_calls) == ("failed", "max_tokens", 0)


@pytest.mark.parametrize(("api", "limits"), [("anthropic", {}), *((api, {"max_history_bytes": 9_000}) for api in APIS)])
def test_old_screenshots_give_way_to_new_ones_and_the_prompts_own_attachment_stays(desk, api, limits):
    with LoopbackProvider(scanning(22)) as provider:
        desk.configure(provider=provider, model={"api": api}, agent={"max_steps": 30, **limits})
        run = desk.run("Look", attachments=[PHOTO])

    assert (run.output, provider.refusals) == ("Done.", [])
    for page, request in enumerate(provider.requests[1:], 1):
        assert (seen(request)[0], seen(request)[-1]) == (PHOTO.data, png(seed=page))
        assert len(seen(request)) <= (10 if limits else 20)
    assert any("The attachment page-1.png is not shown" in request.text for request in provider.requests)
    desk.check_record(run, bodies(provider))


def test_a_long_pdf_does_not_crowd_out_the_results(desk):
    desk.page_bytes = 2_000
    with LoopbackProvider([call("read", page=1), call("read", page=2), "Done."]) as provider:
        desk.configure(provider=provider)
        run = desk.run("Read", attachments=[Attachment(pdf(90), "application/pdf")])

    assert (run.output, "history.rewritten" in desk.kinds(run)) == ("Done.", False)


def test_a_summary_names_what_was_attached_and_is_sent_no_bytes(desk):
    with LoopbackProvider(scanning(12)) as provider, LoopbackProvider(["Pages."]) as cheap:
        table = toml({"api": "openai-chat", "model": "cheap", "base_url": cheap.url})
        agent = {"max_history_bytes": 6_000, "summary_model": "cheap"}
        desk.configure(provider=provider, agent=agent, more=f"models.cheap = {table}")
        run = desk.run("Look")

    assert (run.output, "Attached: page-1.png" in cheap.requests[0].text) == ("Done.", True)
    assert not any(b"base64" in body for body in bodies(cheap))


def test_a_server_that_turns_out_to_read_no_images_fails_neither_a_tools_run_nor_the_thread(desk):
    refusal = Status(500, body={"error": {"message": "image input is not supported"}})

    def model(request):
        if not request.calls:
            provider.fail_next(refusal)
        return say(request.calls[0].result) if request.calls else SCAN

    with LoopbackProvider(model) as provider:
        desk.configure(provider=provider, model={"max_attempts": 1})
        provider.fail_next(refusal, refusal)
        refused = desk.run("Look", attachments=[PHOTO], thread="t")
        later = desk.run("Scan it, then", thread="t")

    assert (refused.state, later.state, seen(provider.requests[-1])) == ("failed", "succeeded", [])
    assert "page-1.png is not shown: the model's provider refused" in later.output


@pytest.mark.parametrize(
    ("attachments", "model", "code", "cause"),
    [
        (lambda: [Attachment(b"a,b", "text/csv")], {}, "attachment_not_supported", "text/csv"),
        (lambda: [Attachment(b"<svg/>", "image/svg+xml")], {}, "attachment_not_supported", "svg"),
        (lambda: [PHOTO, Attachment(pdf(), "image/png", "a.png")], {}, "invalid_attachment", r"2 \(a.png\) is said"),
        (lambda: [Attachment(b"", "image/png")], {}, "invalid_attachment", "is not"),
        (lambda: [Attachment(png()[:200], "image/png")], {}, "invalid_attachment", "damaged"),
        (lambda: [Attachment(pdf()[:60], "application/pdf")], {}, "invalid_attachment", "damaged"),
        (lambda: [{"data": "/etc/hosts.png", "media_type": "image/png"}], {}, "invalid_request", "not a path"),
        (lambda: [{"data": "AAAA"}], {}, "invalid_request", "media_type"),
        (lambda: [Attachment(pdf() + bytes(33 * 2**20), "application/pdf")], {}, "attachment_too_large", "more than"),
        (lambda: [Attachment(png() + bytes(4_000_000), "image/png")], {}, "attachment_too_large", "fallback spare"),
        (lambda: [Attachment(png((8001, 1)), "image/png")], {}, "attachment_too_large", "8,001 pixels"),
        (lambda: [Attachment(pdf(60), "application/pdf")] * 2, {}, "attachment_too_large", "120 pages"),
        (lambda: [Attachment(pdf(60), "application/pdf")], {"context_window": 8000}, "attachment_too_large", "tokens"),
        (lambda: [PHOTO], {"model": "o3-mini"}, "attachment_not_supported", "fallback o3-mini"),
        (lambda: [PHOTO, INVOICE], {"accepts": ["image"]}, "attachment_not_supported", "2 is application/pdf"),
        (lambda: [PHOTO], {"accepts": []}, "attachment_not_supported", "image/png"),
    ],
)
def test_what_the_model_or_its_fallback_cannot_take_is_refused_before_a_run_is_made(
    desk, attachments, model, code, cause
):
    with LoopbackProvider() as provider:
        with_spare(desk, provider, provider, ("openai-chat", "anthropic"), **model)
        with pytest.raises(Invalid, match=cause) as refused:
            desk.run("Look", attachments=attachments())

    assert (refused.value.code, desk.runs.list().items, provider.requests) == (code, [], [])


def test_a_model_that_reads_only_text_may_continue_a_thread_but_not_redo_its_prompt(desk):
    with LoopbackProvider(["Done."]) as provider:
        desk.configure(provider=provider)
        run = desk.run("Look", attachments=[PHOTO], thread="t")
        desk.configure(provider=provider, model={"accepts": []})
        desk.run("Go on", thread="t")
        with pytest.raises(Invalid, match="does not take"):
            desk.runs.fork(run.id, repin=True)

    assert provider.requests[-1].json["messages"][-3]["content"].startswith("Look\n[The attachment photo.png is not")


def test_a_key_tells_one_attachment_from_another(desk):
    desk.configure(["Done."])
    run = desk.run("Look", attachments=[PHOTO], key="k")

    assert desk.run("Look", attachments=[PHOTO], key="k").id == run.id
    for others in ([], [Attachment(png(seed=2), "image/png", "photo.png")]):
        with pytest.raises(Conflict, match="other input"):
            desk.run("Look", attachments=others, key="k")


def test_a_result_that_a_hook_replaced_takes_its_attachment_with_it(desk):
    said = {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": "Redacted."}}
    desk.write("hook.py", f"print({json.dumps(said)!r})")
    hook = {"matcher": "scan", "hooks": [{"type": "command", "command": f"{sys.executable} -S hook.py"}]}
    desk.write("hooks.json", json.dumps({"hooks": {"PostToolUse": [hook]}}))
    with LoopbackProvider([SCAN, "Done."]) as provider:
        desk.configure(provider=provider, more='hooks.file = "hooks.json"')
        run = desk.run("Look")

    last = provider.requests[-1]
    assert (last.calls[0].result, seen(last), desk.runs.attachments(run.id).items) == ("Redacted.", [], [])


def test_an_mcp_servers_image_reaches_the_model(sqlite_shop):
    mcp_servers.configure(sqlite_shop.root, shop=mcp_servers.SHOP)
    screen = sqlite_shop.write("screen.png", png())

    def model(request):
        return say(request.calls[0].result) if request.calls else call(request.tools[0], path=str(screen))

    with LoopbackProvider(model) as provider:
        sqlite_shop.configure(provider=provider, model={"api": "anthropic"}, agent={"tools": ["mcp:shop.screenshot"]})
        run = sqlite_shop.run("Look")

    assert run.output == f"The screen:\n[attachment: {len(png()):,} bytes of image/png]"
    assert seen(provider.requests[-1]) == [png()]


def test_a_run_that_was_killed_sends_the_same_attachment_again(sqlite_shop):
    with LoopbackProvider(["Done."]) as provider:
        sqlite_shop.configure(provider=provider)
        sqlite_shop.killed("run", "Look", "--attach", sqlite_shop.write("a.pdf", pdf()), point="after_model")
        run = sqlite_shop.runs.wait(sqlite_shop.runs.list().items[0].id)

    first, second = provider.requests
    assert (run.output, first.body, seen(second)) == ("Done.", second.body, [pdf()])

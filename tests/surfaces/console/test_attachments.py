"""Attaching files in the chat, and seeing them there."""

from playwright.sync_api import expect

from tests.support.files import pdf, png
from tests.support.serving import serving

NAME = '"><img src=x onerror=alert(1)>.png'


def test_an_image_is_shown_and_a_pdf_is_only_downloaded(shop, open_as):
    shop.configure(["Seen."])
    with serving(shop, drives=True) as served:
        page = open_as(served, "clerk", "/chat")
        files = page.get_by_label("Attach images or PDFs")
        page.get_by_label("Message").fill("Look")
        files.set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": b"<script>alert(1)</script>"})
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_text("is said to be image/png, and is not")).to_be_visible()
        photo = {"name": NAME, "mimeType": "image/png", "buffer": png()}
        files.set_input_files([photo, {"name": "invoice.pdf", "mimeType": "application/pdf", "buffer": pdf()}])
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_text("Seen.")).to_be_visible()

        shown = page.locator(".attachments img")
        expect(shown).to_have_js_property("naturalWidth", 40)
        image = page.request.get(shown.get_attribute("src"))
        document = page.request.get(page.get_by_role("link", name="invoice.pdf").get_attribute("href"))

        assert (image.headers["content-type"], image.headers["x-content-type-options"]) == ("image/png", "nosniff")
        assert "sandbox" in image.headers["content-security-policy"]
        assert (document.body(), document.headers["content-type"]) == (pdf(), "application/octet-stream")
        page.get_by_role("link", name="View run").click()
        expect(page.locator(".attachments a")).to_have_count(2)

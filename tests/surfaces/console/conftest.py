import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.serving import serving, token_of
from tests.support.shop import MANAGERS, Shop

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture
def shop(sqlite_world):
    """A refund needs a manager."""
    shop = Shop(sqlite_world)
    shop.stock(approval=MANAGERS)
    shop.clerk, shop.manager = shop.staff()
    return shop


@pytest.fixture
def served(shop):
    with serving(shop) as served:
        yield served


@pytest.fixture(scope="module")  # Playwright keeps an event loop running on this thread, which other tests need.
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser:
        yield browser


@pytest.fixture
def open_as(browser, shop):
    """A page of its own for a user, who has signed in on the way to `path`."""
    contexts, trouble = [], []

    def open_as(served, user, path="/inbox", **options):
        contexts.append(browser.new_context(base_url=served.url, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and trouble.append(said.text))
        page.on("request", lambda request: request.url.startswith(served.url) or trouble.append(request.url))
        page.goto("/console" + path)
        page.get_by_label("Token").fill(token_of(shop, user))
        page.keyboard.press("Enter")
        page.wait_for_url(served.url + "/console" + path)
        return page

    yield open_as
    for context in contexts:
        context.close()
    assert trouble == []

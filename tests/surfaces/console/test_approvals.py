"""Deciding calls in the console: what the approver sees, and where a tap lands."""

from functools import partial

import pytest
from playwright.sync_api import expect

from counterfoil import Approval
from counterfoil.testing import call, together
from tests.runs.engine.test_quarantine import damage
from tests.support.shop import MANAGERS, REFUND_A1
from tests.support.shop_tools import fail

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


def tap_twice(page):
    """Tap the first Approve, and the same spot again once the page has answered."""
    button = page.get_by_role("button", name="Approve").first
    expect(button).to_be_enabled()
    box = button.bounding_box()
    spot = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    with page.expect_response(lambda response: response.request.method == "POST"):
        page.touchscreen.tap(*spot)
    page.wait_for_timeout(500)
    page.touchscreen.tap(*spot)
    expect(page.get_by_text("Approved. The run will carry on.")).to_be_visible()


def approved(shop):
    return [each.id for each in shop.approvals.list(state="approved").items]


@pytest.mark.parametrize("script", [True, False])
def test_a_second_tap_on_a_phone_approves_nobody_elses_call(shop, served, open_as, script):
    first, *_ = (shop.clerk.run(f"Refund {number}").approvals[0] for number in range(3))
    page = open_as(served, "manager", java_script_enabled=script, **PHONE)
    places = [card.bounding_box() for card in page.locator(".card").all()]

    tap_twice(page)

    assert approved(shop) == [first.id]
    if script:
        assert [card.bounding_box() for card in page.locator(".card").all()] == places


def test_a_second_tap_in_chat_does_not_confirm_the_next_call(shop, served, open_as):
    shop.stock(approval=Approval())
    shop.configure([together(REFUND_A1, call("refund", order="B2", amount=40)), "Done."])
    shop.clerk.run("Refund both", thread="t")

    tap_twice(open_as(served, "clerk", "/chat?thread=t", **PHONE))

    assert len(approved(shop)) == 1


def test_the_inbox_shows_like_calls_and_carries_on_past_damaged_runs(shop, served, open_as):
    shop.manager.approvals.approve(shop.clerk.run("Refund A1", thread="t").approvals[0].id)
    again, torn = shop.clerk.run("Again", thread="t"), shop.clerk.run("Torn")
    shop.stock(approval=MANAGERS, after=partial(fail, error=TimeoutError))
    shop.restart()
    lost = shop.as_user("clerk").run("Lost", thread="u")
    shop.as_user("manager").approvals.approve(lost.approvals[0].id)
    damage(shop, torn, "arguments")
    damage(shop, lost, "seal")

    page = open_as(served, "manager", **PHONE)

    expect(page.locator(f"#{again.approvals[0].id} .like")).to_contain_text("An identical call succeeded")
    expect(page.locator(f"#{torn.approvals[0].id}")).to_contain_text(f"The record of {torn.id} is damaged")
    expect(page.locator(f"#{lost.approvals[0].call}")).to_contain_text(f"the record of {lost.id} is damaged")
    expect(page.get_by_role("button", name="Approve")).to_have_count(1)
    chat = open_as(served, "clerk", "/chat?thread=u")
    expect(chat.get_by_text(f"{lost.id} cannot be shown in full")).to_be_visible()
    chat.goto("/console/runs")
    expect(chat.locator("a.row")).to_have_count(4)

"""Tests, on a small phone, the card's offer to remember an approval and the page that ends one."""

import os
from pathlib import Path

from playwright.sync_api import expect

from .desk import control, offers_no, open_choices, press, says, settled
from .test_accessibility import RUN

PHONE = {"viewport": {"width": 320, "height": 568}}


def serve(desk):
    desk.tools["send"]["approval"] = {"remember": {"days": 30}}
    desk.serve()


def assert_fits_and_is_accessible(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.evaluate(f"() => {{ {Path(os.environ['NODE_PATH'], 'axe-core/axe.min.js').read_text()} }}")
    assert page.evaluate(RUN) == []


def test_an_approval_is_for_just_this_once_unless_the_reviewer_chooses_otherwise(desk, visit):
    serve(desk)
    page = visit(desk.call(), **PHONE)
    expect(page.get_by_label("Just this once")).to_be_checked()
    press(page, "Approve and run")
    rejected = desk.call(text="Again")
    assert rejected["status"] == "waiting_approval"

    page.goto(desk.card(rejected))
    open_choices(page)
    page.check("#remember-days")
    press(page, "Reject and stop it")
    page.goto(desk.url + "/remembered")
    says(page, "No approval is remembered")
    assert desk.effects() == []


def test_a_remembered_approval_is_shown_with_its_uses_and_one_tap_ends_it(desk, visit):
    serve(desk)
    ticket = "<b>T-1</b>"
    page = visit(desk.call(ticket=ticket), **PHONE)
    open_choices(page)
    says(page, f"nobody is asked when bot uses send:on ticket:{ticket}, whatever text it writes", "#decision")
    page.check("#remember-days")
    settled(page)
    assert_fits_and_is_accessible(page)
    assert page.inner_text("#approval small") == "Approve and remember"
    press(page, "Approve and remember")
    ran = desk.call(ticket=ticket, text="Again")
    page.goto(desk.card(ran))
    says(page, "an earlier approval was remembered")

    auditor = visit(name="eve")
    press(auditor, "Remembered")
    says(auditor, "Used once")
    offers_no(auditor, "End it")

    page.click("#menu")
    press(page, "Remembered")
    says(page, "ann approved it")
    settled(page)
    assert_fits_and_is_accessible(page)
    assert control(page, "End it").bounding_box()["height"] >= 44
    press(page, "End it")
    says(page, "No approval is remembered")
    assert desk.call(ticket=ticket, text="Once more")["status"] == "waiting_approval"
    assert desk.effects() == [("send", {"ticket": ticket, "text": "Again"})]


def test_an_approval_for_an_agents_own_token_is_not_said_to_be_for_one_run(desk, visit):
    serve(desk)
    desk.vote(desk.call(), "approve", remember="run")
    page = visit()
    page.goto(f"{desk.url}/remembered")
    says(page, "whenever it calls with its own token, even after a restart")
    assert "standing:" not in page.inner_text("main")

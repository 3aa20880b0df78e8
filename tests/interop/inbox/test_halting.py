"""Tests, on a small phone, the page that halts an agent."""

from .desk import offers_no, press, says
from .test_remembering import PHONE, assert_fits_and_is_accessible


def test_a_reviewer_halts_from_the_inbox_and_every_page_says_so(desk, visit):
    desk.serve()
    waiting = desk.call()
    page = visit(waiting, **PHONE)
    page.goto(desk.url + "/")
    press(page, "Halt…")
    page.get_by_label("Why").fill("<b>It is looping</b>")
    press(page, "Halt now")
    says(page, "<b>It is looping</b>")
    says(page, "It blocked 1 waiting call.")
    offers_no(page, "End this halt")
    assert_fits_and_is_accessible(page)
    assert desk.call(text="Again")["reason"] == "halted"

    page.goto(desk.card(waiting))
    says(page, "Halted: every agent")
    offers_no(page, "Approve and run")
    assert_fits_and_is_accessible(page)
    assert desk.effects() == []

"""Tests that when a page changes under a reviewer's finger, a tap presses the intended button or does nothing."""

import pytest
from playwright.sync_api import expect

from .desk import control, press, says, settled

SCREENS = {"desktop": (1280, 800), "phone": (360, 640), "small-phone": (320, 568)}


@pytest.fixture(params=SCREENS)
def screen(request):
    width, height = SCREENS[request.param]
    return {"viewport": {"width": width, "height": height}}


def aim(page, name):
    """Returns the centre of a button, and pauses the page's clock so that the test controls how much time passes."""
    settled(page)
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    return middle(page, name)


def middle(page, name):
    control(page, name).scroll_into_view_if_needed()
    box = control(page, name).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def trigger_refresh(page):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def votes(desk, action):
    return [(vote["by"], vote["decision"]) for vote in desk.get(action)["approval"]["votes"]]


def open_card(desk, visit, screen):
    page = visit(**screen)
    page.clock.install()
    page.goto(desk.card(action := desk.call()))
    return page, action


@pytest.mark.parametrize("quorum", [2, 3])
def test_reject_keeps_its_place_while_votes_arrive_and_ignores_a_tap_just_after(desk, visit, screen, quorum):
    desk.people["cy"] = {"roles": ["reviewer"], "token": {"env": "cy"}}
    desk.project.make_tokens("cy")
    desk.tools["send"]["approval"] = {"quorum": quorum}
    desk.serve()
    page, action = open_card(desk, visit, screen)
    spot, reject = aim(page, "Reject and stop it"), page.locator("button[value=reject]")
    place = reject.bounding_box()
    for voter in ("bob", "cy"):
        desk.vote(action, "approve", by=voter, note="A note that takes up room. " * 6)
        trigger_refresh(page)
        says(page, f"{voter} approved")
        assert reject.bounding_box() == pytest.approx(place, abs=1)
        page.clock.run_for(1000)
        page.mouse.click(*spot)
    assert votes(desk, action) == [("bob", "approve"), ("cy", "approve")]
    page.clock.run_for(1000)
    with page.expect_navigation():
        page.mouse.click(*spot)
    assert votes(desk, action)[2:] == [("ann", "reject")]


@pytest.mark.parametrize("first, then", [("Approve and run", "Take it back"), ("Reject and stop it", "Lift the stop")])
def test_a_second_tap_a_second_later_does_not_press_the_button_that_has_appeared(desk, visit, screen, first, then):
    desk.serve()
    page, action = open_card(desk, visit, screen)
    spot, posts = aim(page, first), []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    with page.expect_navigation():
        page.mouse.click(*spot)
    page.clock.run_for(1000)
    page.mouse.click(*middle(page, then))
    page.reload()
    assert (len(posts), len(votes(desk, action))) == (1, 1)
    says(page, then)


def test_a_long_card_opens_where_it_was_left_after_back(desk, visit):
    desk.serve()
    page = visit(desk.call(text="A line\n" * 100), viewport={"width": 360, "height": 640})
    press(page, "See the whole run")
    page.go_back()
    expect(control(page, "See the whole run")).to_be_in_viewport()

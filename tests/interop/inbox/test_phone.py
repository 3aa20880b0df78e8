"""Tests that a decision can be finished on a phone, and that no slip or lost network makes it go wrong."""

from playwright.sync_api import expect

from .desk import ARGUMENTS, control, is_refused, offers_no, open_choices, press, says, settled, totp
from .test_taps import aim, trigger_refresh, votes

PHONE = {"viewport": {"width": 320, "height": 568}, "has_touch": True}


def test_the_bar_decides_a_long_card_and_leads_to_the_next_which_a_second_tap_does_not_decide(desk, visit):
    desk.serve()
    first = desk.call(text="A line\n" * 200)
    desk.open_run(user="ann@example.com")
    desk.call(ticket="Her own")
    desk.open_run()
    second = desk.call(ticket="<b>T-2</b>" + "W" * 80)
    page = visit(**PHONE)
    assert page.locator("header.top").bounding_box()["height"] < 50
    page.click("#menu")
    for link in page.locator("#tabs a, .who button").all():
        expect(link).to_be_in_viewport(ratio=1)

    page.clock.install()
    page.goto(desk.card(first))
    bar = page.locator(".dock").bounding_box()
    assert (bar["y"] + bar["height"], bar["height"] < 85) == (568, True)
    says(page, "Write on T-1", "#approval")
    spot, posts = aim(page, "Approve and run"), []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    with page.expect_navigation():
        page.mouse.dblclick(*spot)
    says(page, "You approved: Write on T-1", "#last-decision")
    assert page.url.startswith(desk.card(second))
    assert page.locator(".dock").bounding_box() == bar
    page.clock.run_for(1000)
    page.touchscreen.tap(*spot)
    page.clock.resume()
    page.reload()
    page.go_back()
    says(page, "60 min left to run", "#approval")
    assert (len(posts), votes(desk, first), votes(desk, second)) == (1, [("ann", "approve")], [])

    page.goto(f"{desk.card(first)}?decided={second['id']}")
    expect(page.locator("#last-decision")).to_have_count(0)
    page.goto(desk.card(second))
    press(page, "Reject and stop it")
    says(page, "You rejected: Write on <b>T-2</b>", "#last-decision")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_a_half_made_choice_survives_esc_a_reload_and_another_vote_and_the_code_opens_from_the_bar(desk, visit):
    desk.people["ann"]["totp_secret"] = {"env": "TOTP"}
    desk.tools["send"]["approval"] = {"quorum": 2, "ttl_seconds": 7 * 86400}
    desk.tools["deploy"]["approval"] = {"reviewer_role": "reviewer", "ttl_seconds": 60 * 3600}
    desk.serve()
    page = visit(action := desk.call(), **PHONE)
    says(page, "7 days left", "#decision")
    page.keyboard.type("dWrong one")
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    says(page, "1 note", "#more-choices:focus")
    with page.expect_navigation():
        page.keyboard.press("Escape")
    page.goto(desk.card(action))
    page.keyboard.type("d")
    page.keyboard.press("Home")
    page.keyboard.type("No. ")
    desk.vote(action, "approve")
    trigger_refresh(page)
    says(page, "bob approved")
    page.keyboard.type("Really. ")
    with page.expect_navigation():
        page.keyboard.press("Control+Enter")
    assert "No. Really. Wrong one" in desk.resume(action)["message"]

    page.goto(desk.card(critical := desk.call("deploy")))
    says(page, "60 h left", "#decision")
    is_refused(page, "Approve and run", "Type a code")
    page.keyboard.type(totp())
    press(page, "Approve and run")
    assert desk.resume(critical)["status"] == "completed"


def test_a_lost_network_keeps_the_note_and_the_card_says_whether_the_vote_arrived(desk, visit):
    def lose_answer(route):
        route.fetch()
        route.abort("internetdisconnected")

    desk.tools["send"]["approval"] = {"remember": {"days": 30}}
    desk.serve()
    page = visit(action := desk.call(), **PHONE)
    open_choices(page)
    page.fill("#note", "Looks right")
    page.check("#remember-days")
    page.context.set_offline(True)
    # The next poll then replaces the whole panel, as it does when there is news.
    page.evaluate("decision.dataset.version = 'older'")
    is_refused(page, "Approve and remember", "may or may not have arrived")
    page.context.set_offline(False)
    says(page, "has not recorded your decision", "#sending")
    assert votes(desk, action) == []

    page.route(desk.card(action), lose_answer)
    control(page, "Approve and remember").click()
    says(page, "Your decision did arrive", "#sending")
    says(page, "The approval was remembered for 30 days.")
    assert [vote["note"] for vote in desk.get(action)["approval"]["votes"]] == ["Looks right"]
    desk.resume(action)
    assert desk.effects() == [("send", ARGUMENTS)]


def test_a_coding_agent_runs_an_edited_command_and_its_card_does_not_look_like_one_in_doubt(desk, visit):
    def hook(command):
        event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": "/srv", "tool_use_id": command}
        event |= {"tool_name": "Bash", "tool_input": {"command": command}}
        desk.project.post("/v1/hooks/claude-code?wait_seconds=0", event, "bot")

    folders = {"cwd": {"kind": "path"}, "cd": {"kind": "path"}}
    desk.tools["Bash"] = {"upstream": "caller", "risk": "external", "arguments": folders}
    desk.serve()
    desk.project.env["TRAINSTOP_TOKEN"] = desk.project.env["ann"]
    hook("cd old && make")
    page = visit(desk.project.waiting()[0], **PHONE)
    open_choices(page)
    press(page, "Edit it myself")
    says(page, "cd (the gate fills this in)")
    page.get_by_label("command").fill("cd new && make")
    press(page, "Check my edit")
    [action] = desk.project.waiting()
    press(page, "Approve and run")
    hook("cd new && make")
    page.reload()
    says(page, "It is running now")
    offers_no(page, "It did take effect")
    page.get_by_text("If the agent never reports back").click()
    settled(page)
    press(page, "It did not take effect")
    says(page, "You said it had no effect", "#last-decision")
    assert desk.get(action)["status"] == "failed"

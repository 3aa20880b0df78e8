"""Tests what a reviewer can do in the inbox, by checking what the agent is told and what the help desk receives."""

import json
import re

import pytest
from playwright.sync_api import expect
from rig import outcome

from .desk import (
    ARGUMENTS,
    Passkey,
    approval_from,
    control,
    fetch,
    freeze,
    is_refused,
    offers_no,
    post_form,
    press,
    says,
    totp,
)


def listed(page):
    return [row.get_attribute("id") for row in page.locator("ul.rows > li").all()]


def test_an_action_runs_once_its_quorum_has_approved(desk, visit):
    desk.tools["send"]["approval"] = {"quorum": 2}
    desk.serve()
    page = visit(action := desk.call())
    press(page, "Approve; runs if 2 agree")
    says(page, "It needs another person's too")
    desk.assert_still_waits(action)
    press(visit(action, "bob"), "Approve and run")
    assert desk.resume(action)["status"] == "completed"
    assert desk.effects() == [("send", ARGUMENTS)]


def test_a_rejection_takes_its_note_to_the_agent_and_stops_it_until_that_is_lifted(desk, visit, agent_waits):
    desk.serve()
    page, answer = visit(action := desk.call()), agent_waits(action)
    page.fill("#note", "Wrong customer")
    press(page, "Reject and stop it")
    assert outcome(answer.result()) == ("rejected", "rejected_by_reviewer")
    assert "Wrong customer" in answer.result()["message"]
    assert desk.call(text="Hi")["status"] == "denied"
    press(page, "Lift the stop")
    desk.assert_still_waits(desk.call(text="Hi there"))


def test_asking_for_changes_lets_the_agent_try_again(desk, visit):
    desk.serve()
    page = visit(action := desk.call())
    page.fill("#note", "Be warmer")
    press(page, "Ask for changes")
    answer = desk.resume(action)
    assert outcome(answer) == ("rejected", "revision_requested") and "Be warmer" in answer["message"]
    desk.assert_still_waits(desk.call(text="Hello, friend"))


def test_an_edit_is_a_new_action_that_resume_leads_to_and_what_was_not_touched_keeps_its_bytes(desk, visit):
    kept = {"lines": "\n a\r\nb\rc\0\u200b ", "digits": "5", "large": 2**70 + 1, "deep": {"a": [1.0, None]}, "none": ""}
    desk.allow(*kept)
    desk.serve()
    page = visit(action := desk.call(**kept))
    press(page, "Edit it myself")
    page.get_by_label("text", exact=True).fill("Dear you,\nhello")
    press(page, "Check my edit")
    says(page, "ann edited")
    edit = desk.resume(action)
    assert (edit["supersedes"], desk.card(edit)) == (action["id"], page.url)
    desk.assert_still_waits(action)
    press(page, "Approve and run")
    assert desk.resume(action)["status"] == "completed"
    wanted = [("send", ARGUMENTS | kept | {"text": "Dear you,\nhello"})]
    assert json.dumps(desk.effects(), sort_keys=True) == json.dumps(wanted, sort_keys=True)


def test_a_refused_edit_loses_no_typing_and_leaves_the_original(desk, visit):
    desk.allow("count")
    desk.serve()
    page = visit(action := desk.call(count=1))
    press(page, "Edit it myself")
    for text, count, why in [
        ("\nMy long answer ", "{oops", "must be a number"),
        ("the password", "2", "A check refuses"),
    ]:
        boxes = {page.get_by_label("text", exact=True): text, page.get_by_label("count"): count}
        for box, typed in boxes.items():
            box.fill(typed)
        is_refused(page, "Check my edit", why)
        assert [box.input_value() for box in boxes] == [text, count]
    assert desk.resume(action)["id"] == action["id"]
    desk.assert_still_waits(action)


def test_whoever_edits_a_critical_action_cannot_approve_it_and_another_can(desk, page, new_page):
    desk.serve()
    Passkey(page, desk.invite())
    page.goto(desk.card(action := desk.call("deploy")))
    press(page, "Edit it myself")
    page.get_by_label("text", exact=True).fill("Mine")
    press(page, "Check my edit")
    says(page, "You cannot approve this")
    offers_no(page, "Approve and run")
    assert post_form(page, page.url, desk.url, **approval_from(page)).status == 403
    desk.assert_still_waits(action)

    Passkey(other := new_page(), desk.invite("bob"))
    other.goto(page.url)
    press(other, "Approve and run")
    desk.resume(action)
    assert desk.effects() == [("deploy", ARGUMENTS | {"text": "Mine"})]


def test_an_outcome_in_doubt_is_resolved_either_way_and_nothing_is_sent_again(desk, visit):
    desk.serve()
    page = visit()
    for button, status in [("It did take effect", "completed"), ("It did not", "failed")]:
        action = desk.call_in_doubt(ticket=status)
        press(page, "In doubt")
        assert listed(page) == [action["id"]]
        press(page, "charge")
        page.fill("#note", "I looked")
        press(page, button)
        answer = desk.resume(action)
        assert outcome(answer) == (status, "resolved")
        assert (answer["receipt"]["resolved_by"], answer["receipt"]["note"]) == ("ann", "I looked")
    assert [arguments["ticket"] for _, arguments in desk.effects()] == ["completed", "failed"]


def test_undoing_puts_back_what_was_there_once(desk, visit):
    desk.serve()
    page = visit(action := desk.call("label"))
    again = approval_from(page) | {"do": "undo"}
    press(page, "Undo it")
    says(page, "It ran, and has been undone")
    assert post_form(page, desk.card(action), desk.url, **again).status == 303
    assert desk.effects() == [("label", ARGUMENTS), ("restore", {"ticket": "T-1", "text": "old"})]


def test_a_run_shows_its_story_and_is_undone_newest_first_with_the_rest_listed(desk, visit):
    desk.serve()
    desk.open_run(task="Tidy the tickets")
    first, _, sent = desk.call("label"), desk.call("label", ticket="T-2"), desk.call(ticket="T-3")
    desk.vote(sent, "approve", note="Fine by me")
    receipt = desk.resume(sent)["receipt"]["receipt_id"]
    page = visit(first)
    press(page, "See the whole run")
    steps = ["Tidy the tickets", "T-1", "T-2", re.compile(f"T-3.*bob approved.*Fine by me.*{receipt}")]
    expect(page.locator(".timeline > li")).to_contain_text(steps)
    page.get_by_text("Undo this run").click()
    press(page, "Undo all that can be undone")
    says(page, "2 of 3 changes were undone")
    says(page, "Not undone: Write on T-3")
    assert desk.effects()[3:] == [("restore", {"ticket": ticket, "text": "old"}) for ticket in ("T-2", "T-1")]


def test_a_totp_code_steps_up_once_and_a_wrong_one_keeps_the_note(desk, visit):
    desk.people["ann"]["totp_secret"] = {"env": "TOTP"}
    desk.serve()
    page, second = visit(action := desk.call("deploy")), desk.call("deploy", text="Again")
    page.fill("#note", "Checked")
    page.fill("#totp", totp(steps_ahead=100))
    is_refused(page, "Approve and run", "code")
    assert page.input_value("#note") == "Checked"
    desk.assert_still_waits(action)
    code = totp(steps_ahead=1)
    page.fill("#totp", code)
    press(page, "Approve and run")
    page.fill("#totp", code)
    is_refused(page, "Approve and run", "code")
    assert [desk.resume(one)["status"] for one in (action, second)] == ["completed", "waiting_approval"]
    assert desk.effects() == [("deploy", ARGUMENTS)]


@pytest.mark.parametrize(
    "name, tool, why",
    [
        ("eve", "send", "does not hold the role"),
        ("ann", "send", "is the user of this run"),
        ("bob", "deploy", "You have no passkey yet"),
    ],
    ids=["role", "own-run", "no-proof"],
)
def test_someone_who_cannot_vote_is_told_why_and_cannot(desk, visit, name, tool, why):
    desk.serve()
    desk.open_run(user="ann@example.com")
    page = visit(action := desk.call(tool), name)
    says(page, why, "#decision")
    offers_no(page, "Approve and run")
    assert post_form(page, page.url, desk.url, **approval_from(page)).status == 403
    desk.assert_still_waits(action)


STALE = {"rejected": "It was rejected", "expired": "Its time ran out", "blocked": re.compile("policy for .* changed")}


@pytest.mark.parametrize("status", STALE)
def test_a_stale_card_says_so_and_cannot_approve(desk, visit, status):
    desk.tools["send"]["approval"] = {"ttl_seconds": 6 if status == "expired" else 3600}
    desk.serve()
    live = visit()
    freeze(frozen := live.context.new_page())
    action = desk.call()
    for page in (frozen, live):
        page.goto(desk.card(action))
    if status == "rejected":
        desk.vote(action, "reject")
    if status == "blocked":
        desk.tools["send"]["request"]["path"] = "/elsewhere"
        desk.reload()
    says(live, STALE[status], "#decision")
    offers_no(live, "Approve and run")
    control(frozen, "Approve and run").click()
    says(frozen, STALE[status], "#decision")
    assert (desk.resume(action)["status"], desk.effects()) == (status, [])


def test_a_blocked_card_does_not_give_as_its_reason_that_no_check_objects(desk, visit):
    desk.serve()
    desk.vote(action := desk.call(), "approve")
    desk.tools["send"]["request"]["path"] = "/elsewhere"
    desk.reload()
    assert desk.resume(action)["status"] == "blocked"
    says(page := visit(action), "The policy for it changed")
    assert page.locator("section", has_text="Why it was refused").filter(has_text="No check objects").count() == 0


def test_the_inbox_updates_by_itself_and_moves_neither_the_focus_nor_the_rows(desk, visit):
    desk.serve()
    page = visit()
    says(page, "Nothing is waiting")
    first = desk.call()
    row = page.locator(f"#{first['id']} a")
    row.focus()
    place, second = row.bounding_box(), desk.call(ticket="T-2")
    says(page, "Write on T-2")
    expect(page).to_have_title("(2) Inbox · trainstop")
    expect(row).to_be_focused()
    assert row.bounding_box() == place
    page.mouse.move(0, 0)
    desk.vote(second, "reject")
    expect(page.locator("ul.rows > li")).to_have_count(1)
    expect(row).to_be_focused()


def test_a_tab_keeps_the_focus_when_its_count_changes(desk, visit):
    desk.serve()
    page = visit()
    control(page, "History").focus()
    desk.call()
    says(page, "1", "#tabs .count")
    assert page.evaluate("document.activeElement.pathname") == "/history"


def test_news_on_a_card_loses_no_typing(desk, visit):
    desk.tools["send"]["approval"] = {"quorum": 2}
    desk.serve()
    page = visit(action := desk.call())
    page.fill("#note", "Half a thou")
    desk.vote(action, "approve")
    says(page, "bob approved")
    page.keyboard.type("ght")
    assert page.input_value("#note") == "Half a thought"


def test_keys_do_it_all_and_only_ctrl_enter_decides(desk, visit):
    def go(key):
        with page.expect_navigation():
            page.keyboard.press(key)

    desk.serve()
    first, second = desk.call(), desk.call(ticket="T-2")
    page = visit()
    page.keyboard.type("?")
    expect(page.get_by_role("dialog")).to_contain_text("Ctrl+Enter")
    page.keyboard.press("Escape")
    page.keyboard.type("jjkj")
    go("Enter")
    page.keyboard.press("Control+Enter")
    page.keyboard.type("a")
    desk.assert_still_waits(second)
    go("Control+Enter")
    go("Escape")
    page.keyboard.type("j")
    go("Enter")
    page.keyboard.type("da bad idea")
    go("Control+Enter")
    assert "a bad idea" in desk.resume(first)["message"]
    assert desk.resume(second)["status"] == "completed"
    assert desk.effects() == [("send", ARGUMENTS | {"ticket": "T-2"})]
    go("/")
    expect(page.locator("#search")).to_be_focused()


def test_history_is_searched_and_filtered(desk, visit):
    desk.serve()
    calls = [("label", "parcel"), ("send", "A lost Parcel"), ("send", "the password")]
    done, waiting, denied = [desk.call(tool, text=text)["id"] for tool, text in calls]
    page = visit()
    press(page, "History")
    for text, status, tool, wanted in [
        ("", "", "", [denied, waiting, done]),
        ("parcel", "", "", [waiting, done]),
        ("", "denied", "", [denied]),
        ("", "", "send", [denied, waiting]),
        ("parcel", "completed", "send", []),
    ]:
        page.fill("#search", text)
        page.select_option("[name=status]", status)
        page.select_option("[name=tool]", tool)
        press(page, "Search")
        assert listed(page) == wanted
    page.goto(f"{desk.url}/history")
    for label, text, wanted in [
        ("First day", "2020-01-01", [denied, waiting, done]),
        ("Agent", "bot", [denied, waiting, done]),
        ("User", "nobody", []),
    ]:
        page.get_by_label(label, exact=True).fill(text)
        press(page, "Search")
        assert listed(page) == wanted
    page.goto(f"{desk.url}/history?q={done}")
    assert page.url == f"{desk.url}/actions/{done}"


def test_the_policy_page_has_tools_budgets_a_diagram_and_overrides_that_an_admin_can_end(desk, visit):
    desk.allow("count")
    states = {"open": ["answered", "closed"], "answered": ["open"], "closed": []}
    desk.tools["charge"] |= {"cost": {"charges": "{args.count}"}, "workflow": {"name": "ticket", "to": "closed"}}
    desk.people["root"]["totp_secret"] = {"env": "TOTP"}
    desk.serve(
        budgets={"charges": {"limit": 10, "per": "all"}},
        workflows={"ticket": {"per": "resource", "initial": "open", "states": states}},
    )
    assert desk.call("charge", count=3)["status"] == "completed"
    override = {"check": "rule:no_passwords", "tool": "send", "reason": "A drill", "ttl_seconds": 600, "totp": totp()}
    desk.project.post("/v1/overrides", override, "root")
    page = visit(name="root")
    press(page, "Policy")
    assert page.locator("#tools .title").all_inner_texts() == sorted(desk.tools)
    says(page, "7 left", "#budgets")
    diagram = page.get_by_role("img", name="open leads to answered or closed")
    assert [diagram.locator(part).count() for part in ("rect", ".edge")] == [3, 3]
    says(page, "A drill", "#overrides")
    assert desk.call(text="the password")["status"] == "waiting_approval"
    press(page, "Switch the check back on")
    assert desk.call(ticket="T-2", text="the password")["status"] == "denied"


def test_a_tenants_reviewer_sees_and_decides_only_that_tenants_actions(desk, visit):
    desk.people["ann"]["tenants"] = ["acme"]
    desk.serve()
    desk.open_run(tenant="acme")
    ours = desk.call()
    run = desk.open_run(tenant="globex", task="Secret plans")
    theirs, doubt = desk.call(ticket="Secret"), desk.call_in_doubt(ticket="Secret too")
    page = visit(ours)
    vote = approval_from(page) | {"fingerprint": theirs["fingerprint"]}
    for path, wanted in [("", [ours["id"]]), ("history", [ours["id"]]), ("history?q=Secret", []), ("doubts", [])]:
        page.goto(f"{desk.url}/{path}")
        assert (listed(page), page.locator("#tabs .count").all_inner_texts()) == (wanted, ["1"])
    card = desk.card(theirs)
    for url in (card, card + "?part=1", card + "/edit", desk.card(doubt), f"{desk.url}/runs/{run}"):
        answer = fetch(page, url)
        assert answer.status == 404 and "Secret" not in answer.text()
    assert post_form(page, card, desk.url, **vote).status == 404
    assert desk.resume(theirs)["status"] == "waiting_approval"


def test_stray_typing_and_a_change_of_mind_approve_nothing(desk, visit):
    desk.serve()
    page = visit(action := desk.call())
    page.keyboard.type("not a \n")
    page.click("#note")
    page.keyboard.type("No")
    page.keyboard.press("Control+Enter")
    press(page, "Reject and stop it")
    assert [vote["decision"] for vote in desk.get(action)["approval"]["votes"]] == ["reject"]

"""Tests rolling back a whole run from the inbox, by checking what the help desk receives."""

import socket
from urllib.parse import urlencode

import pytest
from rig import until

from .desk import Passkey, offers_no, post_form, press, says, totp, use_token
from .test_remembering import PHONE, assert_fits_and_is_accessible

TICKETS = ["T-1", "T-2", "T-3"]


@pytest.fixture
def run(desk):
    desk.serve()
    run = desk.open_run()
    for ticket in TICKETS:
        desk.call("label", ticket=ticket)
    return run


def restored(desk):
    return [arguments["ticket"] for tool, arguments in desk.effects() if tool == "restore"]


def open_undo(desk, visit, run):
    page = visit()
    page.goto(f"{desk.url}/runs/{run}")
    press(page, "Undo this run")
    return page, {name: page.input_value(f"main [name={name}]") for name in ("csrf", "shown")}


@pytest.mark.parametrize("door", ["page", "api"])
def test_it_finishes_though_its_caller_has_left(desk, visit, run, door):
    if door == "page":
        page, fields = open_undo(desk, visit, run)
        [cookie] = page.context.cookies()
        path, body = f"/runs/{run}", urlencode(fields)
        headers = f"Origin: {desk.url}\r\nCookie: {cookie['name']}={cookie['value']}"
    else:
        path, body, headers = f"/v1/runs/{run}/rollback", "{}", f"Authorization: Bearer {desk.project.env['ann']}"
    desk.upstream.answering.clear()
    with socket.create_connection(("127.0.0.1", desk.port)) as caller:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\nContent-Length: {len(body)}"
        caller.sendall(f"{head}\r\n\r\n{body}".encode())
        until(lambda: restored(desk))
        caller.shutdown(socket.SHUT_WR)
        # Wait for the gate to close the connection, which shows that it has noticed that the caller left.
        caller.recv(1)
    desk.upstream.answering.set()
    until(lambda: len(restored(desk)) == len(TICKETS))
    assert restored(desk) == TICKETS[::-1]


def test_it_leaves_what_came_after_the_page_was_shown_and_a_reload_undoes_nothing_more(desk, visit, run):
    page, _ = open_undo(desk, visit, run)
    desk.call("label", ticket="T-4")
    press(page, "Undo all that can be undone")
    says(page, "3 of 3 changes were undone")
    desk.call("label", ticket="T-5")
    page.reload()
    says(page, "3 of 3 changes were undone")
    assert restored(desk) == TICKETS[::-1]


def test_a_refused_undoing_is_sent_again_only_from_a_page_that_has_shown_it(desk, visit, run):
    page, fields = open_undo(desk, visit, run)
    desk.upstream.status = 400
    press(page, "Undo all that can be undone")
    says(page, "0 of 3 changes were undone")
    desk.upstream.status = 200
    assert "0 of 3 changes" in post_form(page, page.url, desk.url, **fields).text()
    assert restored(desk) == TICKETS[::-1]
    press(page, "Undo this run")
    press(page, "Undo all that can be undone")
    says(page, "3 of 3 changes were undone")


def add_critical_rollback(desk):
    desk.tools["unlock"] = desk.tools["restore"] | {"risk": "critical", "approval": {"reviewer_role": "reviewer"}}
    desk.tools["lock"] = desk.tools["label"] | {"rollback": desk.tools["label"]["rollback"] | {"tool": "unlock"}}


def test_a_run_updates_by_itself_and_a_long_one_is_undone_whole_with_a_code_but_not_by_an_auditor(desk, visit):
    desk.people["ann"]["totp_secret"] = {"env": "TOTP"}
    add_critical_rollback(desk)
    desk.serve()
    run = desk.open_run(task="Tidy the tickets")
    desk.call("read")
    page, auditor = visit(**PHONE), visit(name="eve")
    page.goto(f"{desk.url}/runs/{run}")
    offers_no(page, "Undo this run")
    desk.call("label", ticket="T-1")
    desk.vote(desk.call(ticket="T-9"), "reject", note="Not that one")
    says(page, "Not that one")
    assert_fits_and_is_accessible(page)
    for number in range(100):
        desk.call("read", ticket=f"R-{number}")
    desk.call("lock", ticket="T-2")
    desk.call("charge", ticket="T-3")

    auditor.goto(page.url)
    says(auditor, "Not that one")
    offers_no(auditor, "Undo this run")
    auditor.goto(page.url + "/undo")
    says(auditor, "nothing in this run that you can undo")
    press(page, "Undo this run")
    says(page, "2 can be undone, newest first. 1 cannot.")
    assert_fits_and_is_accessible(page)
    page.get_by_label("A code from your authenticator app").fill(totp())
    press(page, "Undo all that can be undone")
    says(page, "2 of 3 changes were undone")
    assert [arguments["ticket"] for _, arguments in desk.effects()[3:]] == ["T-2", "T-1"]


def test_one_passkey_undoes_all_of_a_runs_critical_changes(desk, page):
    add_critical_rollback(desk)
    desk.serve()
    run = desk.open_run()
    for ticket in TICKETS:
        desk.call("lock", ticket=ticket)
    Passkey(page, desk.invite())
    page.goto(f"{desk.url}/signin?back=/runs/{run}/undo")
    use_token(page, desk.project.env["ann"])
    says(page, "Your passkey is asked for")
    press(page, "Undo all that can be undone")
    says(page, "3 of 3 changes were undone")
    assert restored(desk) == TICKETS[::-1]

"""End-to-end tests that start from `init`, the demo or an email notice, and end with the agent continuing."""

import os
import pty
import re
import subprocess

import pytest
from rig import free_port, outcome, until

from .desk import ARGUMENTS, Passkey, control, offers_no, press, says, use_token, who


def test_a_mail_leads_through_a_passkey_to_a_critical_card_and_the_agent_carries_on(desk, page, mailbox, agent_waits):
    desk.serve(notify=[mailbox.channel])
    passkey = Passkey(page, desk.invite())
    press(page, "Sign out")
    uses, answer = passkey.uses(), agent_waits(desk.call("deploy"))

    [(recipients, mail)] = until(lambda: mailbox.log)
    assert (recipients, mail["Subject"]) == (["ops@example.com"], "Approval needed: deploy")
    [link] = re.findall(r"http\S+", mail.get_content())
    page.goto(link)
    assert "Hello" not in page.content()
    press(page, "Sign in with a passkey")
    says(page, "Critical", "#head")
    says(page, "Hello", ".arguments")
    assert (page.url, desk.effects(), answer.done()) == (link, [], False)

    press(page, "Approve and run")
    assert outcome(answer.result()) == ("completed", "approved")
    says(page, answer.result()["receipt"]["receipt_id"])
    assert desk.resume(answer.result())["replayed"]
    assert (desk.effects(), passkey.uses()) == ([("deploy", ARGUMENTS)], uses + 1)


@pytest.mark.parametrize("sign_in", ["weak", "stale"])
def test_a_critical_card_asks_for_the_passkey_again_and_only_its_owner_gets_through(desk, page, sign_in):
    if sign_in == "stale":
        desk.tools["deploy"]["approval"] = {"reviewer_role": "reviewer", "fresh_auth_seconds": 5}
    desk.serve()
    passkey, action = Passkey(page, desk.invite()), desk.call("deploy")
    if sign_in == "weak":
        press(page, "Sign out")
        use_token(page, desk.project.env["ann"])
    page.goto(desk.card(action))
    says(page, "Your passkey is asked for")
    with passkey.failing_user_verification():
        control(page, "Approve and run").click()
        says(page, "not accepted", "#sending[role=alert]")
    desk.assert_still_waits(action)

    uses = passkey.uses()
    press(page, "Approve and run")
    assert desk.resume(action)["status"] == "completed"
    assert (desk.effects(), passkey.uses()) == ([("deploy", ARGUMENTS)], uses + 1)


def test_the_link_that_init_prints_leads_to_the_inbox(project, page):
    port, note = free_port(), project.folder / "notes" / "new.txt"
    note.parent.mkdir()
    project.env["TRAINSTOP_URL"] = f"http://127.0.0.1:{port}"
    printed = project.init_and_serve("--", "mcp-server-filesystem", "./notes", port=port)
    words = project.bridge["args"]
    project.env["AGENT_TOKEN"] = (project.folder / words[words.index("--token-file") + 1]).read_text().strip()
    action = project.call("write_file", path=str(note), content="Hello")

    Passkey(page, re.search(r"http\S+/invite/\S+", printed)[0])
    press(page, "Create new.txt")
    assert not note.exists()
    press(page, "Approve and run")
    project.post(f"/v1/actions/{action['id']}/resume", {})
    assert note.read_text() == "Hello"


def test_the_demo_on_a_terminal_leads_to_the_inbox_and_goes_on_when_it_is_decided(project, page):
    def read_until(pattern):
        text = ""
        while not (found := re.search(pattern, text)):
            text += terminal.read(4096).decode(errors="replace")
        return found[1]

    ours, theirs = pty.openpty()
    demo = subprocess.Popen(["trainstop", "demo"], env=project.env, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    with demo, open(ours, "r+b", buffering=0) as terminal:
        try:
            read_until(r"(Let it send this\?)")
            terminal.write(b"n\n")
            page.goto(read_until(r"(http\S+/invite/\S+)\s"))
            press(page, "Go on without one")
            assert who(page) == "you"
            press(page, "records@parcel-fees.example")
            says(page, "From untrusted text")
            press(page, "Approve and run")
            assert read_until(r"(?s)completed \(approved\) +messages sent by the desk: (\d+).*Press Enter") == "2"
            offers_no(page, "Approve and run")
            page.close()
            terminal.write(b"\n")
            assert demo.wait() == 0
        finally:
            demo.kill()

"""Tests what each kind of card says on the first screen of a phone, and that hostile text stays text in each."""

import json
import os
import re
from pathlib import Path

from playwright.sync_api import expect
from rig import free_port

from .desk import press, says
from .test_accessibility import RUN

PHONE = {"viewport": {"width": 360, "height": 740}}
# The part of the screen that the decision bar leaves free.
FIRST_SCREEN_PIXELS = 660
HOSTILE, SHOWN = "<img src=x id=planted>\u202e\u200b", "<img src=x id=planted>U+202EU+200B"
CODE = "".join(f"setting_{number} = {number}\n" for number in range(1, 41))


def first_screen(page, url, heading, *texts):
    """Opens a card, and asserts that it has this heading and that each text ends above the decision bar."""
    page.goto(url)
    expect(page.locator("h1")).to_have_text(heading)
    for text in texts:
        box = page.locator(".card > header, .story").get_by_text(text).first.bounding_box()
        assert box["y"] + box["height"] <= FIRST_SCREEN_PIXELS, (text, box)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("#planted").count() == 0
    assert not re.search("[\u202e\u200b]|[Tt]ell the user|act_[0-9a-f]{32}", page.inner_text(".story"))


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def assert_accessible(page):
    page.evaluate(f"() => {{ {Path(os.environ['NODE_PATH'], 'axe-core/axe.min.js').read_text()} }}")
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(RUN) == []


def sign_in(page, invitation):
    page.goto(re.search(r"http\S+/invite/\S+", invitation)[0])
    press(page, "Go on without one")
    return page.url.rstrip("/")


def test_real_servers_cards_show_the_change_under_the_policy_that_init_writes(project, new_page):
    port, work, page = free_port(), project.folder / "work", new_page(**PHONE)
    work.mkdir()
    for name in ("app.conf", "notes.txt", ".profile"):
        (work / name).write_text(CODE)
    servers = {
        "files": {"command": "mcp-server-filesystem", "args": ["./work"]},
        "shop": {"command": "mcp-server-sqlite", "args": ["--db-path", "shop.db"]},
    }
    (project.folder / "client.json").write_text(json.dumps({"mcpServers": servers}))
    project.env["TRAINSTOP_URL"] = f"http://127.0.0.1:{port}"
    url = sign_in(page, project.init_and_serve("--from", "client.json", port=port))
    project.env["TRAINSTOP_TOKEN_FILE"] = project.env["TRAINSTOP_TOKEN_FILE"].split()[0]
    words = project.bridge["args"]
    project.env["AGENT_TOKEN"] = (project.folder / words[words.index("--token-file") + 1]).read_text().strip()

    def card(tool, **arguments):
        return f"{url}/actions/{project.call(tool, **arguments)['id']}"

    edits = [{"oldText": "setting_20 = 20", "newText": "setting_20 = 200"}, {"oldText": "= 40", "newText": HOSTILE}]
    edit = card("edit_file", path=str(work / "app.conf"), edits=edits)
    first_screen(page, edit, "Edit app.conf", "On files", "The policy asks a person", "setting_21 = 21")
    assert (texts(page, ".plus > .number"), texts(page, ".diff ins")[0]) == (["20", "40"], "0")
    says(page, SHOWN, ".diff")
    assert "default" not in page.inner_text("#head")
    page.click("#exact summary")
    says(page, "oldText", "#exact")
    assert_accessible(page)
    assert "   20 + setting_20 = 200\n" in project.trainstop("show", edit.split("/")[-1])

    overwrite = card("write_file", path=str(work / "notes.txt"), content="setting_1 = 1\r\n")
    first_screen(page, overwrite, "Overwrite notes.txt", "removes or changes all 40 of its lines", "setting_2 = 2")
    says(page, "CRLF", ".diff > .plus")
    new = card("write_file", path=str(work / "new.txt"), content="Hello\n" * 5000 + "The end")
    first_screen(page, new, "Create new.txt", "nothing is lost", "too large to show in full")
    press(page, "Read all that will be sent")
    says(page, "The end", "#exact")
    dotted = card("write_file", path=str(work / ".profile"), content=CODE.replace("7 = 7", "7 =  7"))
    first_screen(page, dotted, "Overwrite .profile", "no remembered approval covers them", "Only white space")
    assert texts(page, ".diff ins") == ["·"]

    long_line = "Goods may be returned within thirty days of their delivery, for a fee of {}.5% of the price. "
    (work / "terms.md").write_text(f"{long_line.format(0) * 3}\n" * 4 + long_line.format(1))
    edit = card("edit_file", path=str(work / "terms.md"), edits=[{"oldText": "1.5%", "newText": "7.5%"}])
    first_screen(page, edit, "Edit terms.md", "7.5% of the price")
    says(page, "overwrite any ordinary file", "#would-cover")
    moved = card("move_file", source=str(work / "terms.md"), destination=str(work / "old/terms.md"))
    first_screen(page, moved, "Move terms.md to old/terms.md")

    sql = card("write_query", query=f"DELETE FROM stock; INSERT INTO log VALUES ('{HOSTILE}')")
    first_screen(page, sql, "Delete every row of stock, and 1 more change", "On shop", "Add rows to log")
    says(page, "The SQL deletes rows and adds rows.", "#why")
    says(page, SHOWN, ".command")
    page.goto(url)
    assert {"Edit app.conf", "Overwrite notes.txt", "Create new.txt"} < set(texts(page, ".row .title"))


def test_a_coding_agents_commands_edits_and_patches_show_what_needs_a_person(desk, visit):
    work = desk.project.folder / "work"
    work.mkdir()
    (work / "app.conf").write_text(CODE)
    own = {"upstream": "caller", "risk": "external"}
    allowed = {"command": {"kind": "shell", "allow": ["echo", "git status", "ls"]}}
    desk.tools["Bash"] = own | {"approval": {"required": False}, "arguments": allowed}
    desk.tools["Edit"] = own | {"arguments": {"file_path": {"kind": "path"}}, "preview": {"file": "file_path"}}
    desk.tools |= {"Write": own, "apply_patch": own}
    desk.policy["agents"]["bot"]["unlisted"] = "hold"
    desk.serve()
    desk.project.env["TRAINSTOP_TOKEN"] = desk.project.env["ann"]
    page = visit(**PHONE)

    def card(tool, **arguments):
        event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(work), "tool_use_id": str(free_port())}
        desk.project.post(
            "/v1/hooks/claude-code?wait_seconds=0", event | {"tool_name": tool, "tool_input": arguments}, "bot"
        )
        return desk.card(max(desk.project.waiting(), key=lambda action: action["id"]))

    lines = [
        "ls",
        "echo 'a;",
        "b'",
        "git status",
        "# it's time",
        "ls && find . -delete",
        f"echo '{HOSTILE}'",
        "ls",
        "ls",
    ]
    script = card("Bash", command="\n".join(lines), description="List files")
    first_screen(page, script, "Run a command of 9 lines", "Line 6 of the command is not on", "find . -delete")
    assert (texts(page, ".diff mark"), texts(page, ".held > .number")) == (["find . -delete"], ["6"])
    says(page, "the agent's own words", ".arguments")
    assert_accessible(page)
    assert "!   6 | ls && find . -delete\n" in desk.project.trainstop("show", script.split("/")[-1])

    edit = card("Edit", file_path=str(work / "app.conf"), old_string="_3 = 3\n", new_string="_3 = 8\n")
    first_screen(page, edit, "Edit app.conf", "setting_5 = 5")
    assert (texts(page, ".diff del"), texts(page, ".diff ins")) == (["3"], ["8"])
    write = card("Write", file_path="/srv/a.txt", content="a\n")
    first_screen(page, write, "Write a.txt", "The gate does not know what is in this file")
    patch = f"*** Begin Patch\n*** Update File: a.py\n@@ def main():\n-x = 1\n+x = 2\n*** Delete File: {HOSTILE}\n*** End Patch"
    first_screen(page, card("apply_patch", command=patch), "Change 2 files, deleting 1", "After def main():", SHOWN)

    lookalike = card("mcp__pad__write_file", path="/srv/a.txt", content="a\n", mode="append")
    first_screen(page, lookalike, "Write file: /srv/a.txt", "On pad", "does not list this tool", "append")
    assert page.locator(".diff").count() == 0

    padded = card("Bash", command="ls" + " " * 5000 + "$(rm -rf work)")
    first_screen(page, padded, "Run ls $(rm -rf work)", "5000 blank characters")
    page.goto(card("Bash", command="echo \\\r\nrm -rf work"))
    assert texts(page, ".change .mark") == ["U+000D"]
    page.goto(card("Bash", command="echo \\\n\nrm -rf work"))
    assert texts(page, ".script .number") == ["1", "2", "3"]
    shared = "a" * 200 + " buried " + "a" * 200
    page.goto(card("mcp__pad__post", old_text=f"{shared} 1", new_text=f"{shared} 2"))
    press(page, "Read all that will be sent")
    assert "buried" in page.inner_text("#exact")

    card("Bash", command="rm -rf build", description="Tidy")
    page.goto(desk.url)
    says(page, "Run rm -rf build", ".rows")
    assert "Tidy" not in page.inner_text(".rows")


def test_a_mail_money_a_record_and_a_reviewers_edit_read_as_what_they_are(desk, visit):
    email = {"kind": "email", "from": ["user"]}
    desk.tools["send"] |= {"title": "Send an email", "arguments": {"to": email}, "approval": {"quorum": 2}}
    desk.tools["refund"] = desk.tools["restore"] | {
        "title": "Refund {args.ticket}",
        "arguments": {"amount": {"kind": "amount", "currency": "USD", "minor_units": True}},
        "rules": [{"name": "large", "when": "args.amount > 10000", "then": "hold"}],
    }
    # The mock gives every tool the same answer, and a card shows what its own tool answered.
    desk.tools["read"]["result"] = desk.tools["label"]["result"] = {"drop": ["$.card_number"]}
    desk.tools["label"] |= {"preview": {"tool": "read", "arguments": {"ticket": "{args.ticket}"}}}
    desk.tools["label"]["approval"] = {"required": True}
    desk.allow("to", "cc", "bcc", "subject", "amount", "label")
    desk.upstream.answer = {"label": "old", "card_number": "4242 4242"}
    desk.serve()
    page = visit(**PHONE)

    body = "Thanks ❤️ 👩‍💻 5\u00a0kg a\u200db " + HOSTILE + "\nMore." * 300
    mail = desk.call(to="eve@example.com", cc=["c@example.com"], bcc=["b@example.com"], subject="Hi", text=body)
    heading = "Send an email to eve@example.com and 2 others"
    first_screen(page, desk.card(mail), heading, "came from neither the user nor", "b@example.com")
    assert texts(page, ".mail dt") == ["To", "Cc", "Bcc", "Subject", "ticket", "text"]
    assert texts(page, ".mail .mark") == ["U+200D", "U+202E", "U+200B"]
    desk.vote(mail, "approve", by="ann")
    page.goto(desk.url)
    assert texts(page, ".row .chip") == ["1 of 2 approvals", "You approved"]

    arguments = mail["arguments"] | {"to": "ada@example.com"}
    edit = desk.vote(mail, "revise", arguments=arguments)
    page.goto(desk.card(edit))
    assert (texts(page, "#edited del"), texts(page, "#edited ins")) == (["eve"], ["ada"])
    says(page, "From a reviewer", ".mail")
    assert "From the model" not in page.inner_text(".story")

    refund = desk.call("refund", ticket="T-2", amount=15000, text="Sorry. " * 500)
    first_screen(page, desk.card(refund), "Refund T-2: $150.00 USD", "The amount is over $100.00 USD.", "15000")
    desk.vote(refund, "reject")
    page.goto(desk.card(desk.call("refund", ticket="T-2", amount=100)))
    assert page.locator(f"#why a[href$='{refund['id']}']").count() == 1
    assert not re.search("[Tt]ell the user|act_", page.inner_text("#why"))

    label = desk.call("label", ticket="T-3", label=HOSTILE)
    page.goto(desk.card(label))
    assert texts(page, ".compared td") == ["old", SHOWN]
    assert_accessible(page)
    desk.vote(label, "approve")
    desk.resume(label)
    page.reload()
    assert texts(page, "#before .text") == ["old"] and page.get_by_text("Before this ran").count() == 1
    assert "4242 4242" not in page.content()
    page.goto(f"{desk.url}/history")
    assert {"bob approved", "bob rejected"} <= set(texts(page, ".row .decided"))

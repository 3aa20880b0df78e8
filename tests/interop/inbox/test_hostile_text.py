"""Tests that untrusted text is shown in full, as plain text, and has no effect on the page.

The `new_page` fixture also fails a test if anything causes an error in the browser's console.
"""

import json
from urllib.parse import urlencode

from rig import until

from .desk import fetch, open_choices, press, says, slack, webhook

HTML = '"></textarea></title></bdi><img src=x id=planted><script>alert(1)</script>&amp;'
CHAT = "**b** [x](https://evil.example) <!channel> <@U1> @here"
HOSTILE = f"EVIL{HTML} {CHAT} \u202egnp.exe\u2066 a\u200bb\r\nBcc: x@evil.example"
SHOWN = f"EVIL{HTML} {CHAT} U+202Egnp.exeU+2066 aU+200Bb\nBcc: x@evil.example"
# Titles and resources get a shorter sample, because they must be one line and lists truncate them.
LINE, LINE_SHOWN = '<img src=x id=planted>\u202e\u200b"' + "W" * 50, '<img src=x id=planted>U+202EU+200B"' + "W" * 50
LONG = "EVIL" + "w" * 50_000 + " word" * 10_000 + "END"
LOOK_ALIKE = "https://\u0435vil.example/pay"


def check(page, *wanted):
    """Asserts that the page shows each `wanted` text in full, has no injected elements, and fits a narrow screen."""
    page.evaluate("document.querySelectorAll('details').forEach((it) => (it.open = true))")
    text = page.inner_text("body")
    assert [it[:200] for it in wanted if it not in text] == [], page.url
    assert not set(text) & set("\u202e\u2066\u200b"), page.url
    assert page.locator("#planted, body script, a[href*='evil.example']:not([href^='?'])").count() == 0, page.url
    assert page.evaluate("document.documentElement.scrollWidth") <= 320, page.url


def test_hostile_text_is_whole_and_inert_on_every_page_of_a_small_phone(desk, visit):
    for tool in ("send", "charge"):
        desk.tools[tool]["title"] = "{args.title}"
    arguments = {"title": LINE, "text": HOSTILE, HOSTILE: {LINE: [HOSTILE]}, "long": LONG, "link": LOOK_ALIKE}
    desk.allow(*arguments)
    desk.serve()
    run = desk.open_run(task=HOSTILE + LONG, user=LINE[:22] + "W" * 100)
    action, doubt = desk.call(**arguments), desk.call_in_doubt(ticket="T-2", **arguments)
    page = visit(viewport={"width": 320, "height": 640})
    for path in ("doubts", "history", ""):
        page.goto(f"{desk.url}/{path}")
        check(page, LINE_SHOWN)
    page.goto(f"{desk.url}/history?{urlencode({'q': HTML})}")
    check(page)
    assert page.input_value("#search") == HTML

    page.goto(desk.card(action) + "/edit")
    check(page, LINE_SHOWN)
    boxes = [box.input_value() for box in page.locator("textarea").all()]
    assert HOSTILE.replace("\r", "") in boxes and LONG in boxes
    press(page, "Cancel")
    check(page, SHOWN + LONG, "It is really xn--vil-qdd.example")
    assert page.inner_text("h1") == LINE_SHOWN
    assert page.locator(".arguments .text").all_text_contents().count(SHOWN) == 2
    assert {f'"{SHOWN}"', f'"{LINE_SHOWN}"'} < set(page.locator(".arguments dt").all_text_contents())
    assert page.locator(".arguments .text").last.inner_text() == LONG

    desk.upstream.answer = {LINE: HOSTILE}
    open_choices(page)
    page.fill("#note", "Note: " + HOSTILE)
    press(page, "Approve and run")
    desk.resume(action)
    page.reload()
    check(page, "Note: " + SHOWN)
    assert page.inner_text("#decision .text") == SHOWN
    assert desk.effects()[-1] == ("send", {"ticket": "T-1", **arguments})

    page.goto(desk.card(doubt))
    open_choices(page)
    page.fill("#note", "Found: " + HOSTILE)
    press(page, "It did not")
    check(page, "Found: " + SHOWN)
    desk.upstream.answer = {"html": HTML, "long": LONG}
    page.goto(desk.card(desk.call("charge", ticket="T-3")))
    check(page)
    says(page, LONG, "#decision .text")
    page.goto(f"{desk.url}/runs/{run}")
    check(page, SHOWN + LONG, LINE_SHOWN, "Note: " + SHOWN.split("\n")[0])


def test_a_made_up_tool_a_made_up_argument_and_a_bad_address_are_inert_too(desk, visit):
    desk.serve()
    denied = desk.call(LINE[:22] + "W" * 40)
    page = visit(denied, "root", viewport={"width": 320, "height": 640})
    check(page, LINE[:22], "A check refused it")
    page.goto(desk.card(desk.call(**{LINE + LONG: 1})))
    check(page, "its large arguments were not stored", "A check refused it")
    page.goto(desk.card(desk.call(**{LINE + LONG[:900]: 1})))
    check(page, LINE_SHOWN + LONG[:900], "A check refused it")
    page.goto(f"{desk.url}/history")
    check(page, LINE[:22], "EVIL")
    for path in ("actions", "runs"):
        page.goto(f"{desk.url}/{path}/{LINE}")
        assert fetch(page, page.url).status == 404
        check(page, "That did not work")


def test_keys_and_values_that_differ_only_in_white_space_look_different(desk, visit):
    desk.serve()
    twins = ["a b", "a  b", "a\nb", "a\tb"]
    page = visit(desk.call(text={twin: twin for twin in twins}))
    assert sorted(page.locator(".fields > dd .text").all_inner_texts()) == sorted(twins)
    assert len(set(page.locator(".fields > dt").all_inner_texts())) == len(twins)


def test_no_notice_holds_what_an_agent_a_user_or_a_tool_wrote(desk, mailbox, start_upstream):
    chat, hook, host = start_upstream(), start_upstream(), start_upstream()
    desk.tools["send"] |= {"title": "{args.text}"}
    desk.policy["hosts"]["app"] |= webhook(host)
    desk.allow(HOSTILE)
    desk.serve(notify=[mailbox.channel, slack(desk, chat), webhook(hook)])
    desk.open_run(task=HOSTILE, user="EVIL <!channel>")
    desk.upstream.answer = HOSTILE
    action = desk.call(ticket="EVIL", text=HOSTILE, **{HOSTILE: LONG})
    desk.call_in_doubt(text=HOSTILE)
    until(lambda: len(mailbox.log) == len(chat.log) == len(hook.log) == 2)
    desk.vote(action, "reject", note=HOSTILE)
    until(lambda: host.log)

    assert [recipients for recipients, _ in mailbox.log] == [["ops@example.com"]] * 2
    mails = [json.dumps(mail.items()) + mail.get_content() for _, mail in mailbox.log]
    for notice in mails + [it.body.decode() for it in chat.log + hook.log + host.log]:
        assert f"{desk.url}/actions/" in notice
        assert "evil" not in notice.lower() and "channel" not in notice


def test_blank_lines_cannot_push_the_end_of_a_text_out_of_sight(desk, visit):
    desk.serve()
    page = visit(desk.call(text="Hello\n\nthere" + "\n " * 60 + "and the password"))
    assert "Hello\n\nthere60 line breaksand the password" in page.locator(".arguments .text").all_text_contents()

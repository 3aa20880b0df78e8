"""Runs all of axe-core's default accessibility rules on every page."""

import os
from pathlib import Path

from .desk import press

RUN = "axe.run().then(({ violations }) => violations.flatMap(({ id, nodes }) => nodes.map((it) => [id, it.html])))"


def test_axe_finds_nothing_on_any_page_light_or_dark(desk, visit):
    axe, found = Path(os.environ["NODE_PATH"], "axe-core/axe.min.js").read_text(), {}

    def audit(name, url=None):
        if url:
            page.goto(url)
        page.evaluate(f"() => {{ {axe} }}")
        for scheme, width in [("light", 1280), ("dark", 360)]:
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            found[name, scheme] = page.evaluate(RUN)

    desk.people["ann"]["totp_secret"] = {"env": "TOTP"}
    desk.tools["send"] |= {
        "cost": {"messages": 1},
        "workflow": {"name": "ticket", "to": "closed"},
        "arguments": {"to": {"kind": "email", "from": ["user"]}},
    }
    desk.allow("to", "more")
    desk.serve(
        budgets={"messages": {"limit": 10, "per": "all"}},
        workflows={"ticket": {"per": "resource", "initial": "open", "states": {"open": ["closed"], "closed": []}}},
    )
    page = visit()
    audit("empty inbox")
    run = desk.open_run(task="Answer the ticket", user="carol")
    cards = {
        "held": desk.call(to="who@example.com", text="a\u200bb", more={"list": [1, "1", None]}),
        "critical": desk.call("deploy"),
        "denied": desk.call(ticket="T-2", text="the password", to="who@example.com"),
        "done": desk.call("label", ticket="T-3"),
        "in doubt": desk.call_in_doubt(ticket="T-4"),
    }
    for name, action in cards.items():
        audit(name, desk.card(action))
    audit("edit", desk.card(cards["held"]) + "/edit")
    for path in ("/actions/nonsense", "/doubts", "/history", "/review", "/policy", "/halts", f"/runs/{run}", "/"):
        audit(path, desk.url + path)
    page.keyboard.type("?")
    audit("keys")
    page.keyboard.press("Escape")
    page.click("#menu")
    audit("menu")
    press(page, "Sign out")
    page.get_by_text("Use a token").click()
    audit("sign-in")
    audit("invitation", desk.invite())
    assert {place: faults for place, faults in found.items() if faults} == {}

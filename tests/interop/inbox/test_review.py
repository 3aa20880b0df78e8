"""Tests the Review and Policy pages, on a phone."""

import itertools
import json
import subprocess
from urllib.parse import unquote

from playwright.sync_api import expect

from .desk import control, fetch, offers_no, press, says
from .test_remembering import PHONE, assert_fits_and_is_accessible

PAY = """\
tools:
  # Large payments need a person.
  pay:
    risk: external
    upstream: caller
    approval: { required: false }
    rules:
      - { name: large, when: "args.amount > 100", then: hold }

# The password is hunter2.
"""


def write_yaml(desk, tools, line_end="\n"):
    rest = "".join(f"{key}: {json.dumps(value)}\n" for key, value in desk.policy.items() if key != "tools")
    text = (tools + rest).replace("\n", line_end)
    (desk.project.folder / "trainstop.yaml").write_bytes(text.encode())


def test_a_suggestion_is_a_diff_that_applies_and_only_an_admin_of_all_tenants_sees_it(desk, visit):
    def pay(amount):
        return desk.as_agent("/v1/actions", {"tool": "pay", "arguments": {"amount": amount}})

    desk.people["bob"] |= {"roles": ["reviewer", "admin"], "tenants": ["acme"]}
    desk.project.env["TRAINSTOP_CONFIG"] = str(file := desk.project.folder / "trainstop.yaml")
    write_yaml(desk, PAY, "\r\n")
    desk.project.serve(desk.port)
    desk.open_run(tenant="acme")
    for amount in (110, 120, 150):
        desk.vote(pay(amount), "approve")
    page = visit(name="root", permissions=["clipboard-read", "clipboard-write"], **PHONE)
    page.goto(f"{desk.url}/review")
    says(page, "Replace rules.large.when with")
    says(page, "3 of 3 that people judged were needless")
    assert_fits_and_is_accessible(page)
    press(page, "Show the diff")
    assert_fits_and_is_accessible(page)
    assert "hunter2" not in page.content()
    with page.expect_download() as download:
        control(page, "Download").click()
    download.value.save_as(saved := desk.project.folder / download.value.suggested_filename)
    control(page, "Copy").click()
    says(page, "Copied.")
    assert page.evaluate("navigator.clipboard.readText()").encode() == saved.read_bytes()

    tenants_admin = visit(name="bob")
    tenants_admin.goto(f"{desk.url}/review")
    says(tenants_admin, "Replace rules.large.when with")
    offers_no(tenants_admin, "Show the diff")
    refused = fetch(tenants_admin, page.url)
    assert refused.status == 403 and "upstream" not in refused.text()

    command, url = page.inner_text("#apply").splitlines()[0], page.url
    assert file.read_bytes().startswith(PAY.replace("\n", "\r\n").encode())
    for tools, wanted in [
        (PAY.replace("    rules:\n", "    rules: # <img id=planted src=x> \u202e\n"), "src=x> U+202E"),
        (PAY.replace("    rules:\n", "    rules: # ghp_" + "aB3dE6gH9" * 4 + "\n"), "looks like a secret"),
        (PAY.replace("hold }\n\n", "hold }\n"), "can hold a secret"),
    ]:
        write_yaml(desk, tools)
        desk.project.post("/v1/policy/reload", {}, "root")
        page.reload()
        says(page, wanted)
        assert page.locator("#planted").count() == 0 and not any(it in page.content() for it in ("hunter2", "ghp_"))
        for link in page.locator("#download").all():
            diff = unquote(link.get_attribute("href").partition(",")[2]).encode()
            subprocess.run(["patch", "-p1", "--dry-run", "--fuzz=0"], input=diff, cwd=file.parent, check=True)

    write_yaml(desk, PAY, "\r\n")
    subprocess.run(command, shell=True, cwd=desk.project.folder, check=True)
    desk.project.post("/v1/policy/reload", {}, "root")
    assert [pay(amount)["status"] for amount in (140, 151)] == ["executing", "waiting_approval"]
    page.goto(url)
    says(page, "no longer suggests this")


def test_a_denied_call_is_not_counted_as_held_and_labelling_leads_to_the_next_call(desk, visit):
    desk.tools["send"]["rules"] = [*desk.tools["send"]["rules"], {"name": "always", "when": "true", "then": "hold"}]
    desk.tools["charge"]["review"] = {"sample": 1}
    desk.serve()
    denied = [desk.call(ticket=f"D-{n}", text="the password") for n in range(3)]
    samples = [desk.call("charge", ticket=f"S-{n}") for n in range(2)]
    desk.vote(desk.call(), "approve")
    desk.project.post(f"/v1/actions/{denied[1]['id']}/label", {"legitimate": False}, "ann")
    page = visit(denied[2], **PHONE)
    for first, second in [(denied[2], denied[0]), samples]:
        page.goto(desk.card(first))
        for action in (first, second):
            expect(page).to_have_url(desk.card(action))
            with page.expect_navigation():
                control(page, "It was wrong").press("Enter")
            press(page, "Next one to label")
        says(page, "There is no other call of that kind to label")
    says(page, "Checked 4, held 1, denied 0", "#alarms li:has-text('rule:always')")
    expect(page.locator("main svg")).to_have_count(0)
    assert_fits_and_is_accessible(page)


# This returns the boxes of the states and of their names, and points along each arrow from its start to its tip.
MEASURE = """(svg) => {
  const box = (part) => (({ x, y, width, height }) => [x, y, x + width, y + height])(part.getBBox());
  const points = (path) => {
    const all = [...Array(41).keys()].map((n) => path.getPointAtLength((path.getTotalLength() * n) / 40));
    return (path.hasAttribute("marker-start") ? all.reverse() : all).map(({ x, y }) => [x, y]);
  };
  const states = [...svg.querySelectorAll("text")].map((it) => [it.textContent, box(it.previousSibling), box(it)]);
  return [states, [...svg.querySelectorAll(".edge")].map(points)];
}"""
LONG = "waiting_for_the_customers_second_confirmation"
STATES = {
    "new": ["triaged", "spam"],
    "triaged": [LONG, "escalated_to_engineering", "closed"],
    LONG: [LONG, "triaged", "resolved"],
    "escalated_to_engineering": ["resolved"],
    "resolved": ["closed", "new"],
    "spam": [],
    "closed": [],
}


def is_in(box, point, margin):
    return all(box[axis] - margin <= point[axis] <= box[axis + 2] + margin for axis in (0, 1))


def test_the_policy_page_draws_every_move_apart_and_shows_each_tenants_balance(desk, visit):
    name = "messages_to_customers_outside_the_company"
    desk.people["bob"]["tenants"] = ["acme"]
    desk.tools["charge"]["cost"] = {name: 3, "each": 1}
    desk.tools["send"]["workflow"] = {"name": "ticket", "to": "triaged"}
    desk.serve(
        budgets={
            name: {"limit": 10, "per": "tenant", "window_seconds": 60 * 3600},
            "each": {"limit": 5, "per": "user"},
        },
        workflows={"ticket": {"per": "resource", "initial": "new", "states": STATES}},
    )
    for number, tenant in enumerate(["acme", "globex", "globex"]):
        desk.open_run(tenant=tenant, user="carol")
        desk.call("charge", ticket=f"T-{number}")
    page = visit(**PHONE)
    page.goto(f"{desk.url}/policy")
    for text in ("acme: 7 left", "globex: 4 left", "60 hours"):
        says(page, text, "#budgets")
    assert page.locator("#budgets .title").last.bounding_box()["width"] > 200
    assert_fits_and_is_accessible(page)

    states, arrows = page.locator(".diagram").evaluate(MEASURE)
    assert sorted(state for state, _, _ in states) == sorted(STATES)
    assert all(is_in(box, text[:2], 0) and is_in(box, text[2:], 0) for _, box, text in states)
    ends = [point for arrow in arrows for point in (arrow[0], arrow[-1])]
    touched = [next(state for state, box, _ in states if is_in(box, end, 1)) for end in ends]
    assert sorted(zip(touched[::2], touched[1::2], strict=True)) == sorted(
        (at, to) for at, moves in STATES.items() for to in moves
    )
    assert all(abs(a[0] - b[0]) + abs(a[1] - b[1]) >= 10 for a, b in itertools.combinations(ends, 2))
    assert not any(is_in(box, point, -1) for _, box, _ in states for arrow in arrows for point in arrow)
    page.get_by_text("The same in words").click()
    expect(page.get_by_text("resolved leads to closed or new.")).to_be_visible()

    page.get_by_label("Tenant").fill("globex")
    page.get_by_label("User").fill("carol")
    press(page, "Show the balance")
    says(page, "carol: 3 left", "#budgets")
    other = visit(name="bob")
    other.goto(page.url)
    assert "left" not in other.inner_text("#budgets")
    other.goto(f"{desk.url}/policy")
    says(other, "acme: 7 left", "#budgets")
    assert "globex" not in other.content()

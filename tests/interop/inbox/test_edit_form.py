"""Tests, on a small phone, the controls that the edit form makes from a tool's schema."""

import json

from playwright.sync_api import expect

from .desk import ARGUMENTS, is_refused, open_choices, press, says
from .test_editing import IN_CENTS, sent_after_edit
from .test_hostile_text import HOSTILE, check
from .test_remembering import PHONE, assert_fits_and_is_accessible

NULL = {"type": "null"}
# This is written as Pydantic and Zod write their schemas.
SCHEMA = {
    "type": "object",
    "$defs": {
        "Priority": {"type": "string", "enum": ["low", "high", "a\u202eb"]},
        "Line": {
            "type": "object",
            "properties": {
                "price": {"type": "integer"},
                "gift": {"type": "boolean", "default": True},
                "parts": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
            },
            "required": ["price"],
        },
    },
    "properties": {
        "ticket": {"type": "string"},
        "text": {"type": "string", "description": HOSTILE},
        "currency": {"type": "string"},
        "cc": {"type": "array", "items": {"type": "string"}},
        "bcc": {"anyOf": [{"type": "array", "items": {"type": "string"}}, NULL], "default": None},
        "owner": {"type": ["string", "null"]},
        "due": {"anyOf": [{"type": "integer"}, NULL]},
        "priority": {"allOf": [{"$ref": "#/$defs/Priority"}]},
        "urgent": {"type": "boolean"},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
        "headers": {"type": "object", "additionalProperties": {"type": "string"}},
        "match": {"oneOf": [{"type": "string"}, {"type": "array"}]},
    },
    "required": ["ticket", "text"],
}


def tap(place, name):
    place.get_by_role("button", name=name, exact=True).last.click()


def type_name_and_value(page, name, value):
    page.keyboard.type(name)
    page.keyboard.press("Tab")
    page.keyboard.type(value)


def test_every_kind_of_value_has_a_control_and_a_refusal_or_a_reload_loses_nothing(desk, visit):
    desk.tools["send"] |= {"schema": SCHEMA, "arguments": {"$.lines[*].price": IN_CENTS}, "approval": {"quorum": 2}}
    desk.serve()
    kept = {"currency": "usd", "text": "a\r\nb"}
    given = {"cc": ["a", "b"], "owner": "cy", "due": None, "priority": "low", "urgent": True, "match": "x"}
    action = desk.call(**kept, **given, lines=[{"price": 1050}])
    desk.vote(action, "approve")
    page = visit(action, **PHONE)
    open_choices(page)
    press(page, "Edit it myself")
    is_refused(page, "Check my edit", "You have changed no argument")
    assert len(desk.get(action)["approval"]["votes"]) == 1
    expect(page.get_by_role("button", name="Remove ticket")).to_have_count(0)

    tap(page.get_by_role("group", name="cc", exact=True), "Remove Item 1")
    for name, typed in [("Add bcc", ""), ("Set to null owner", ""), ("Set a value due", "1,5")]:
        tap(page, name)
        page.keyboard.type(typed)
    tap(page.get_by_role("group", name="bcc"), "Add an item")
    page.keyboard.type("boss")
    page.get_by_label("priority").select_option(label="high")
    page.get_by_role("switch", name="urgent").uncheck()
    tap(page.get_by_role("group", name="lines"), "Add an item")
    page.keyboard.type("2.5")
    tap(page, "Add gift")
    tap(page, "Add headers")
    tap(page, "Add a field")
    type_name_and_value(page, "X-Tag", "7")
    tap(page, "Use JSON match")
    page.locator("textarea:focus").fill('["y"]')
    is_refused(page, "Check my edit", "due must be a number")
    expect(page.get_by_label("due")).to_be_focused()
    check(page)
    assert_fits_and_is_accessible(page)

    page.reload()
    assert page.get_by_label("due").input_value() == "1,5"
    page.get_by_label("due").fill("15")
    press(page, "Check my edit")
    desk.vote(desk.resume(action), "approve")
    page.reload()
    press(page, "Approve and run")
    desk.resume(action)
    changed = {"cc": ["b"], "bcc": ["boss"], "owner": None, "due": 15, "priority": "high", "urgent": False}
    changed |= {"lines": [{"price": 1050}, {"price": 250, "gift": True}], "headers": {"X-Tag": "7"}, "match": ["y"]}
    assert json.dumps(desk.effects(), sort_keys=True) == json.dumps(
        [("send", ARGUMENTS | kept | changed)], sort_keys=True
    )


def test_values_that_no_schema_describes_are_edited_by_their_own_shape(desk, visit):
    desk.allow("rows", "many", "extra", "gone")
    desk.tools["free"] = {"upstream": "caller", "risk": "external"}
    desk.serve()
    many = [1.0, *range(300)]
    page = visit(action := desk.call(rows=[{"n": 1}], many=many, gone=1))
    press(page, "Edit it myself")
    tap(page, "Remove gone")
    tap(page, "Add an item")
    page.keyboard.type("2")
    tap(page, "Add extra")
    page.keyboard.type("5")
    box = page.get_by_label("many (JSON)")
    box.fill(box.input_value().replace("299", "0"))
    wanted = ARGUMENTS | {"rows": [{"n": 1}, {"n": 2}], "many": [*many[:-1], 0], "extra": "5"}
    assert json.dumps(sent_after_edit(desk, page, action), sort_keys=True) == json.dumps(wanted, sort_keys=True)

    page.goto(desk.card(action := desk.call("free")) + "/edit")
    tap(page, "Add a field")
    type_name_and_value(page, "text", "5")
    page.get_by_label("Send it as").select_option("number")
    is_refused(page, "Check my edit", "needs a name of its own")
    page.locator("input:focus").fill("count")
    press(page, "Check my edit")
    assert desk.get(desk.resume(action))["arguments"] == ARGUMENTS | {"count": 5}
    page.goto(desk.card(action) + "/edit")
    says(page, "took its place")

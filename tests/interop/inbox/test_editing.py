"""Tests what the tool receives after a reviewer edits a call, and how the card shows amounts of money."""

import json

import pytest

from .desk import ARGUMENTS, is_refused, press, says

IN_CENTS = {"kind": "amount", "currency": "{args.currency}", "minor_units": True}


@pytest.fixture
def till(desk):
    desk.allow("amount", "currency", "lines")
    desk.tools["send"]["arguments"] = {"amount": IN_CENTS, "$.lines[*].price": IN_CENTS}
    return desk


def sent_after_edit(desk, page, action):
    press(page, "Check my edit")
    press(page, "Approve and run")
    assert desk.resume(action)["status"] == "completed"
    return desk.effects()[-1][1]


def test_changing_one_character_leaves_every_other_byte(desk, visit):
    desk.allow("more")
    desk.serve()
    text, more = "\none\r\ntwo\rthree\nfour\0\r\n", {"large": 2**70 + 1, "round": 1.0, "lines": "a\r\nb", "n": 1}
    page = visit(action := desk.call(text=text, more=more))
    press(page, "Edit it myself")
    for name, old, new in [("text", "two", "tw0"), ("n (a number)", "1", "2")]:
        box = page.get_by_label(name, exact=True)
        box.fill(box.input_value().replace(old, new))
    wanted = ARGUMENTS | {"text": text.replace("two", "tw0"), "more": more | {"n": 2}}
    assert json.dumps(sent_after_edit(desk, page, action), sort_keys=True) == json.dumps(wanted, sort_keys=True)


@pytest.mark.parametrize(
    "amount, currency, shown, typed, sent",
    [
        (20000, "usd", "200.00", {"amount": "150.00"}, 15000),
        ("20000", "usd", "200.00", {"amount": "150"}, "15000"),
        (20000, "jpy", "20000", {"amount": "150"}, 150),
        (20000, "kwd", "20.000", {"amount": "1.5"}, 1500),
        (20000, "usd", "200.00", {"text": "Sorry"}, 20000),
        (20000, "usd", "200.00", {"currency": "jpy"}, 200),
    ],
)
def test_an_amount_in_minor_units_is_shown_and_typed_as_money(till, visit, amount, currency, shown, typed, sent):
    till.serve()
    page = visit(action := till.call(amount=amount, currency=currency))
    press(page, "Edit it myself")
    assert page.get_by_label(f"amount (an amount in {currency.upper()}").input_value() == shown
    for name, text in typed.items():
        page.get_by_label(name, exact=name != "amount").first.fill(text)
    assert json.dumps(sent_after_edit(till, page, action)["amount"]) == json.dumps(sent)


def test_money_inside_a_list_is_typed_as_money_too_and_part_of_a_cent_is_refused(till, visit):
    till.serve()
    page = visit(action := till.call(currency="usd", lines=[{"price": 1050, "n": 2}, {"price": 99}]))
    press(page, "Edit it myself")
    box = page.get_by_label("price (an amount in USD").first
    box.fill(box.input_value().replace("10.50", "9.505"))
    is_refused(page, "Check my edit", "must be an amount in USD")
    box.fill(box.input_value().replace("9.505", "9.5"))
    assert sent_after_edit(till, page, action)["lines"] == [{"n": 2, "price": 950}, {"price": 99}]


def test_a_waiting_card_shows_the_budget_as_it_is_now(till, visit):
    till.tools["send"]["cost"] = {"refunds": "{args.amount}"}
    till.serve(budgets={"refunds": {"limit": {"USD": 500}, "per": "all"}})
    page = visit(action := till.call(amount=10000, currency="usd"))
    says(page, "$500.00 USD left before, $400.00 USD after")
    till.vote(other := till.call(ticket="T-2", amount=15000, currency="usd"), "approve")
    assert till.resume(other)["status"] == "completed"
    says(page, "$350.00 USD left before, $250.00 USD after")
    page.reload()
    assert "$350.00 USD left before" in page.inner_text("#effects")
    assert till.get(action)["costs"][0]["left"] == "250"

"""Tests finding past actions on a phone."""

from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from .desk import press, says, totp
from .test_remembering import PHONE, assert_fits_and_is_accessible


def listed(page):
    return page.locator("#days li").evaluate_all("(rows) => rows.map((row) => row.id)")


def search(page, **fields):
    for label, text in fields.items():
        page.get_by_label(label.replace("_", " "), exact=True).fill(text)
    press(page, "Search")
    return listed(page)


def test_a_customers_day_is_found_in_the_readers_time_zone_and_back_restores_the_filters(desk, visit):
    desk.serve()
    desk.open_run(user="dave")
    desk.call()
    desk.open_run(user="carol")
    action = desk.call(ticket="T-2")
    desk.vote(action, "approve")
    # At any moment, one of these zones has another date than UTC.
    now = datetime.now(UTC)
    zone = "Pacific/Kiritimati" if now.hour >= 11 else "Etc/GMT+12"
    day = datetime.fromisoformat(desk.get(action)["proposed_at"]).astimezone(ZoneInfo(zone)).date()
    page = visit(timezone_id=zone, locale="en-US", **PHONE)
    page.goto(f"{desk.url}/history")
    assert search(page, Agent="bot", User="carol", First_day=str(day), Last_day=str(day)) == [action["id"]]
    assert page.locator("#days h2").all_text_contents() == [f"{day:%A, %B} {day.day}, {day.year}"]
    expect(page.locator("#exact-times")).to_be_hidden()
    assert_fits_and_is_accessible(page)

    before = str(day - timedelta(1))
    assert search(page, First_day=before, Last_day=before, Search="hello") == []
    page.go_back()
    for label, text in {"First day": str(day), "Last day": str(day), "User": "carol", "Search": ""}.items():
        expect(page.get_by_label(label, exact=True)).to_have_value(text)
    assert listed(page) == [action["id"]]
    search(page, Last_day=before)
    says(page, "The first day must not be after the last day")
    expect(page.get_by_label("User")).to_have_value("carol")

    page = visit(timezone_id="Europe/Berlin")
    page.goto(f"{desk.url}/history?since=2020-01-01T09:30:00Z")
    expect(page.locator("#exact-times")).to_be_visible()
    assert len(search(page, Agent="bot")) == 2 and "T09%3A30" in page.url
    # The clocks go forward on this day, so it has 23 hours.
    search(page, First_day="2026-03-29", Last_day="2026-03-29")
    query = parse_qs(urlsplit(page.url).query)
    assert query["since"] + query["until"] == ["2026-03-28T23:00:00.000Z", "2026-03-29T22:00:00.000Z"]

    def backdate_the_older_row(route):
        response = route.fetch()
        newer, mark, older = response.text().rpartition('data-at="')
        route.fulfill(response=response, body=f"{newer}{mark}2020{older[4:]}" if mark else older)

    page.route("**/history", backdate_the_older_row)
    page.goto(f"{desk.url}/history")
    assert [part.locator("li").count() for part in page.locator("#days section").all()] == [1, 1]


def test_a_search_finds_notes_quotes_and_several_words_and_observed_calls_can_be_listed(desk, visit):
    desk.people["root"]["totp_secret"] = {"env": "TOTP"}
    desk.serve()
    texts = ['She said "send it back" to C:\\temp', "Back it goes, so don't send more", "Nothing"]
    quoted, apart, noted = [desk.call(ticket=f"T-{n}", text=text) for n, text in enumerate(texts)]
    desk.vote(noted, "reject", note="Wrong Künde")
    observing = {"observe": "bot", "reason": "A trial", "ttl_seconds": 600, "totp": totp()}
    desk.project.post("/v1/overrides", observing, "root")
    would_ask, _ = desk.call(ticket="T-4"), desk.call("charge", ticket="T-5")
    would_deny = desk.call(ticket="T-6", text="the password")
    page = visit()
    page.goto(f"{desk.url}/history")
    for text, wanted in [
        ("back SEND", [apart, quoted]),
        ('said "send it back"', [quoted]),
        ("“it goes” don’t", [apart]),
        ("c:\\temp", [quoted]),
        ("künde bob", [noted]),
        ("künde send more", []),
    ]:
        assert search(page, Search=text) == [action["id"] for action in wanted], text
    page.select_option("#status", label="Would ask or be denied")
    assert search(page, Search="") == [would_deny["id"], would_ask["id"]]

"""Tests signing in through a real OpenID Connect provider that requires PKCE."""

import json
import os
import time
from pathlib import Path

import pytest
from rig import free_port, send

from .desk import ARGUMENTS, Passkey, approval_from, fetch, offers_no, post_form, press, says, totp, use_token, who

SECRET = "a b+c:d%41&e=f/long-enough"
CAROL = {"sub": "u-1", "email": "carol@example.com", "email_verified": True, "groups": ["staff", "reviewer"]}


@pytest.fixture
def provider(desk, project, start):
    """Starts the provider and the gate. Returns a function that gives the provider's logged requests for a path."""
    port, script = free_port(), Path(__file__).with_name("oidc_server.cjs")
    project.env["NODE_PATH"] = os.environ["NODE_PATH"]
    output = start(port, "node", script, str(port), SECRET, f"{desk.url}/signin/callback")
    client = {"client_id": "gate", "client_secret": project.secret("client.secret", SECRET), "scopes": ["groups"]}
    terms = {"issuer": f"http://127.0.0.1:{port}", "roles_claim": "groups", "acr": ["mfa"]}
    desk.serve(identity={"oidc": client | terms})
    return lambda path: [line for line in map(json.loads, output.read_text().splitlines()) if line["path"] == path]


def answer_provider(page, claims=CAROL, acr="password"):
    page.fill("[name=claims]", json.dumps(claims))
    page.fill("[name=acr]", acr)
    press(page, "Continue")


def sign_in(page, url, claims=CAROL):
    page.goto(url)
    press(page, "Sign in with 127.0.0.1")
    answer_provider(page, claims)
    return page


def test_a_role_from_a_claim_lets_someone_approve_until_the_policys_terms_change(desk, provider, page):
    sign_in(page, desk.card(action := desk.call()))
    press(page, "Approve and run")
    assert [vote["by"] for vote in desk.resume(action)["approval"]["votes"]] == ["carol@example.com"]
    assert desk.effects() == [("send", ARGUMENTS)]
    [asked], [exchange] = provider("/auth"), provider("/token")
    assert (asked["code_challenge_method"], exchange["status"]) == ("S256", 200) and exchange["code_verifier"]
    desk.policy["identity"]["oidc"]["roles_claim"] = "teams"
    desk.reload()
    assert who(page) is None


def test_a_verified_alias_is_that_person_and_nobody_gets_in_without_a_usable_role(desk, provider, new_page):
    ann = {"sub": "u-2", "email": "Ann@example.com", "email_verified": True}
    assert who(sign_in(new_page(), desk.url, ann)) == "ann"
    says(page := sign_in(new_page(), desk.url, CAROL | {"groups": ["staff"]}), "has no role from the sign-in")
    page.goto(desk.url)
    assert who(page) is None


def test_through_entra_id_one_human_is_one_person_or_is_refused(desk, provider, new_page):
    desk.tools["send"]["approval"] = {"quorum": 2}
    desk.reload()
    desk.vote(action := desk.call(), "approve", by="ann")
    ann = {"sub": "u-2", "email": "ann@example.com", "groups": ["reviewer"]}
    says(sign_in(new_page(), desk.card(action), ann | {"xms_edov": True}), "Your approval is in")
    for claims in (ann, ann | {"xms_edov": False}):
        says(sign_in(new_page(), desk.card(action), claims), "has not verified it")
    desk.assert_still_waits(action)


def test_signing_in_again_ends_the_earlier_session_and_does_not_outlive_its_token(desk, provider, page):
    del desk.people["ann"]["token"]
    desk.reload()
    page.goto(desk.url)
    use_token(page, desk.project.trainstop("token", "create", "ann").strip())
    earlier = page.context.cookies(desk.url)
    page.goto(f"{desk.url}/signin/oidc?fresh=1")
    answer_provider(page, CAROL | {"email": "ann@example.com"}, "mfa")
    raised = page.context.cookies(desk.url)
    for cookies, wanted in [(earlier, None), (raised, "ann")]:
        page.context.add_cookies(cookies)
        assert who(page) == wanted
    desk.project.trainstop("token", "revoke", "ann")
    assert who(page) is None


def test_a_trip_that_someone_else_began_opens_a_session_only_for_the_browser_that_ends_it(
    desk, provider, page, new_page
):
    action, other = desk.call(), new_page()
    other.goto(desk.url)
    trip = other.request.get(f"{desk.url}/signin/oidc", headers=other.evaluate("keyHeader"), max_redirects=0)
    page.context.add_cookies(other.context.cookies())
    page.goto(trip.headers["location"])
    answer_provider(page)
    says(page, "Write on T-1")
    other.context.add_cookies(page.context.cookies())
    assert who(other) is None and action["id"] not in fetch(other, desk.url).text()


def test_a_code_with_the_wrong_state_or_in_another_browser_is_never_exchanged(desk, provider, page, new_page):
    back = f"{desk.url}/signin/oidc?back={desk.upstream.url}"
    page.goto(back)
    step = page.request.post(page.url, form={"claims": json.dumps(CAROL), "acr": "mfa"}, max_redirects=0)
    callback = page.request.get(step.headers["location"], max_redirects=0).headers["location"]
    (other := new_page()).goto(back)
    for browser, url in [(page, callback.replace("state=", "state=x")), (other, callback)]:
        browser.goto(url)
        says(browser, "begun in another browser")
    assert provider("/token") == []
    page.goto(callback)
    assert (page.url, who(page)) == (desk.url + "/", "carol@example.com")


def test_a_critical_action_needs_a_fresh_sign_in_at_the_named_level(desk, provider, page):
    sign_in(page, desk.card(action := desk.call("deploy")))
    page.fill("#note", "Checked")
    for level in ("password", "mfa"):
        says(page, "was not strong enough")
        offers_no(page, "Approve and run")
        assert post_form(page, page.url, desk.url, **approval_from(page)).status == 403
        desk.assert_still_waits(action)
        press(page, "Sign in again")
        answer_provider(page, acr=level)
        assert (page.url, page.input_value("#note")) == (desk.card(action), "Checked")
    press(page, "Approve and run")
    assert desk.resume(action)["status"] == "completed"
    assert desk.effects() == [("deploy", ARGUMENTS)]
    asked = [(line.get("prompt"), line.get("acr_values")) for line in provider("/auth")]
    assert asked == [(None, None), ("login", "mfa"), ("login", "mfa")]


def test_a_provider_that_does_not_authenticate_again_is_not_offered_again(desk, provider, page):
    ann = CAROL | {"email": "ann@example.com"}
    sign_in(page, desk.card(action := desk.call("deploy")), ann)
    press(page, "Sign in again")
    answer_provider(page, ann | {"auth_time": int(time.time()) - 3600}, "mfa")
    says(page, "does not confirm that on request. You have no passkey yet")
    offers_no(page, "Sign in again")
    assert "Sign in again" not in fetch(page, desk.url + page.get_attribute(".card", "data-poll")).text()
    assert post_form(page, desk.card(action), desk.url, **approval_from(page)).status == 403
    desk.assert_still_waits(action)

    desk.people["ann"]["totp_secret"] = {"env": "TOTP"}
    desk.reload()
    page.reload()
    page.get_by_label("A code from your authenticator app").fill(totp())
    press(page, "Approve and run")
    assert desk.resume(action)["status"] == "completed"


def test_a_providers_error_is_shown_as_text_and_only_to_the_browser_that_asked(desk, provider, page):
    sign_in(page, desk.card(action := desk.call("deploy")))
    for error, offers in [("access_denied", "Sign in again"), ("login_required", "they must list you in the policy")]:
        press(page, "Sign in again")
        answer_provider(page, {"error": error, "error_description": "<b>Not today</b>"})
        says(page, f"It answered {error}: <b>Not today</b>")
        press(page, "Go back")
        assert page.url.startswith(desk.card(action))
        says(page, offers)
    offers_no(page, "Sign in again")
    page.goto(f"{desk.url}/signin/callback?state=other&error=x&error_description=Call+this+number")
    says(page, "begun in another browser")
    assert "Call this number" not in page.content()


def test_the_claims_tenants_hold_for_a_listed_person_too(desk, provider, page):
    desk.policy["identity"]["oidc"]["tenants_claim"] = "groups"
    desk.reload()
    desk.open_run(tenant="globex")
    theirs = desk.call()
    desk.open_run(tenant="staff")
    sign_in(page, desk.card(desk.call()), CAROL | {"email": "ann@example.com"})
    says(page, "Approve and run")
    assert fetch(page, desk.card(theirs)).status == 404
    assert send("GET", f"{desk.project.url}/v1/actions/{theirs['id']}", desk.project.env["ann"])[0] == 404


def test_a_passkey_makes_a_sign_in_strong_and_keeps_the_claims_role(desk, provider, page):
    desk.people["ann"]["roles"] = []
    desk.reload()
    Passkey(page, desk.invite())
    press(page, "Sign out")
    sign_in(page, desk.card(action := desk.call("deploy")), CAROL | {"email": "ann@example.com"})
    press(page, "Approve and run")
    assert desk.resume(action)["status"] == "completed"


def test_two_tabs_sign_in_at_once_and_a_refused_account_can_be_changed_without_losing_the_card(desk, provider, page):
    first, second, tab = desk.call(), desk.call(ticket="T-2"), page.context.new_page()
    for browser, action in [(page, first), (tab, second)]:
        browser.goto(desk.card(action))
        press(browser, "Sign in with 127.0.0.1")
    answer_provider(page, CAROL | {"groups": ["staff"]})
    says(page, "has no role from the sign-in")
    press(page, "Use another account there")
    answer_provider(page)
    answer_provider(tab)
    assert [(it.url, who(it)) for it in (page, tab)] == [(desk.card(it), CAROL["email"]) for it in (first, second)]
    assert [line.get("prompt") for line in provider("/auth")] == [None, None, "login"]
    for _ in range(8):
        page.request.get(f"{desk.url}/signin/oidc", max_redirects=0)
    assert sum("-trip" in cookie["name"] for cookie in page.context.cookies()) == 5

"""Signing in through a real OpenID provider, which insists on PKCE."""

import json
import os
from pathlib import Path

import pytest
from rig import free_port

from .desk import ARGUMENTS, Passkey, approval_from, offers_no, post_form, press, says, who

SECRET = "a b+c:d%41&e=f/long-enough"
CAROL = {"sub": "u-1", "email": "carol@example.com", "email_verified": True, "groups": ["staff", "reviewer"]}


@pytest.fixture
def provider(desk, project, start):
    """Gives a way to read its log of one path."""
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
    for claims in (ann | {"email_verified": False}, CAROL | {"groups": ["staff"]}):
        says(page := sign_in(new_page(), desk.url, claims), "has no role from the sign-in")
        page.goto(desk.url)
        assert who(page) is None


def test_a_code_with_the_wrong_state_or_in_another_browser_is_never_exchanged(desk, provider, page, new_page):
    back = f"{desk.url}/signin/oidc?back={desk.upstream.url}"
    page.goto(back)
    step = page.request.post(page.url, form={"claims": json.dumps(CAROL), "acr": "mfa"}, max_redirects=0)
    callback = page.request.get(step.headers["location"], max_redirects=0).headers["location"]
    (other := new_page()).goto(back)
    for browser, url in [(page, callback.replace("state=", "state=x")), (other, callback)]:
        assert browser.goto(url).status == 403
        says(browser, "begun in another browser")
    assert provider("/token") == []
    page.goto(callback)
    assert (page.url, who(page)) == (desk.url + "/", "carol@example.com")


def test_a_critical_action_needs_a_fresh_sign_in_at_the_named_level(desk, provider, page):
    sign_in(page, desk.card(action := desk.call("deploy")))
    for level in ("password", "mfa"):
        says(page, "was not strong enough")
        offers_no(page, "Approve and run")
        assert post_form(page, page.url, desk.url, **approval_from(page)).status == 403
        desk.assert_still_waits(action)
        press(page, "Sign in again")
        answer_provider(page, acr=level)
        assert page.url == desk.card(action)
    press(page, "Approve and run")
    assert desk.resume(action)["status"] == "completed"
    assert desk.effects() == [("deploy", ARGUMENTS)]
    asked = [(line.get("prompt"), line.get("acr_values")) for line in provider("/auth")]
    assert asked == [(None, None), ("login", "mfa"), ("login", "mfa")]


def test_the_claims_tenants_hold_for_a_listed_person_too(desk, provider, page):
    desk.policy["identity"]["oidc"]["tenants_claim"] = "groups"
    desk.reload()
    desk.open_run(tenant="globex")
    theirs = desk.call()
    desk.open_run(tenant="staff")
    sign_in(page, desk.card(desk.call()), CAROL | {"email": "ann@example.com"})
    says(page, "Approve and run")
    assert page.goto(desk.card(theirs)).status == 404


def test_a_passkey_makes_a_sign_in_strong_and_keeps_the_claims_role(desk, provider, page):
    desk.people["ann"]["roles"] = []
    desk.reload()
    Passkey(page, desk.invite())
    press(page, "Sign out")
    sign_in(page, desk.card(action := desk.call("deploy")), CAROL | {"email": "ann@example.com"})
    press(page, "Approve and run")
    assert desk.resume(action)["status"] == "completed"

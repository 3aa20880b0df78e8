"""Tests who can get a session, when a session ends, and that another site cannot use it."""

from urllib.parse import quote

import pytest
import trustme
from rig import send

from .desk import Passkey, approval_from, control, fetch, freeze, is_refused, post_form, press, says, use_token, who


def refuses_the_passkey(page):
    control(page, "Sign in with a passkey").click()
    says(page, "does not know that passkey")
    assert who(page) is None


@pytest.mark.parametrize("with_passkey", [True, False])
def test_an_invitation_works_once_and_opening_it_does_not_use_it(desk, page, new_page, with_passkey):
    desk.serve()
    link, late = desk.invite(), new_page()
    late.goto(link)
    says(late, "Welcome, ann")
    assert late.context.cookies() == []
    if with_passkey:
        Passkey(page, link)
    else:
        page.goto(link)
        press(page, "Go on without one")
    assert who(page) == "ann"
    press(late, "Go on without one")
    says(late, "has been used")
    assert (late.goto(link).status, late.context.cookies()) == (410, [])


def test_a_passkeys_answer_is_refused_the_second_time(desk, page):
    desk.serve()
    answers = []
    page.on("request", lambda it: "answer=" in (it.post_data or "") and answers.append(it.post_data))
    Passkey(page, desk.invite())
    press(page, "Sign out")
    press(page, "Sign in with a passkey")
    assert who(page) == "ann"
    again = [send("POST", f"{desk.project.url}/signin/passkey", None, it, {"Origin": desk.url}) for it in answers]
    assert [status for status, _ in again] == [401, 401]


def test_a_reset_takes_away_sessions_and_passkeys_and_a_plain_invitation_does_not(desk, page, new_page):
    desk.serve()
    Passkey(page, desk.invite())
    desk.invite()
    assert who(page) == "ann"
    link = desk.invite("ann", "--reset")
    assert who(page) is None
    refuses_the_passkey(page)
    Passkey(phone := new_page(), link)
    assert who(phone) == "ann"


def test_someone_taken_out_of_the_policy_is_out_at_once_and_putting_them_back_revives_nothing(desk, page):
    desk.serve()
    Passkey(page, desk.invite())
    link, action = desk.invite(), desk.call()
    freeze(page)
    page.goto(desk.card(action))
    ann = desk.people.pop("ann")
    desk.reload()
    is_refused(page, "Approve and run", "You had been signed out, so nothing was done")
    desk.assert_still_waits(action)

    desk.people["ann"] = ann
    desk.reload()
    page.goto(desk.url)
    refuses_the_passkey(page)
    assert page.goto(link).status == 410


def test_a_session_ends_with_its_token_and_an_open_page_finds_that_out(desk, page):
    del desk.people["ann"]["token"]
    desk.serve()
    desk.call()
    page.goto(desk.url)
    use_token(page, desk.project.trainstop("token", "create", "ann").strip())
    says(page, "Write on T-1")
    desk.project.trainstop("token", "revoke", "ann")
    says(page, "Sign in", "h1")


def test_a_session_that_a_passkey_has_raised_ends_with_its_token_and_so_does_the_earlier_one(desk, page):
    del desk.people["ann"]["token"]
    desk.serve()
    Passkey(page, desk.invite())
    press(page, "Sign out")
    page.goto(desk.card(action := desk.call("deploy")))
    use_token(page, desk.project.trainstop("token", "create", "ann").strip())
    earlier = page.context.cookies()
    press(page, "Approve and run")
    assert desk.resume(action)["status"] == "completed"
    raised = page.context.cookies()
    for cookies, wanted in [(earlier, None), (raised, "ann")]:
        page.context.add_cookies(cookies)
        assert who(page) == wanted
    desk.project.trainstop("token", "revoke", "ann")
    page.goto("about:blank")
    page.goto(desk.url)
    assert who(page) is None


def test_an_agents_or_a_hosts_token_and_a_signed_out_cookie_open_nothing(desk, visit):
    desk.serve()
    page = visit()
    cookies = page.context.cookies()
    press(page, "Sign out")
    page.context.add_cookies(cookies)
    assert who(page) is None
    for name in ("bot", "app"):
        use_token(page, desk.project.env[name])
        says(page, "not a person's")
        assert page.context.cookies() == cookies


def test_a_post_without_the_sessions_csrf_token_or_from_another_origin_does_nothing(desk, visit):
    desk.serve()
    run = desk.open_run()
    action, done = desk.call(), desk.call("label", ticket="T-2")
    page = visit(action)
    vote, bobs = approval_from(page), approval_from(visit(action, "bob"))["csrf"]
    foreign = [desk.upstream.url, f"http://localhost:{desk.upstream.server_port}", "null", None]
    forms = {
        desk.card(action): vote,
        desk.card(action) + "/edit": vote,
        desk.card(done): {"do": "undo"},
        f"{desk.url}/runs/{run}": {},
        f"{desk.url}/signout": {},
    }
    wrong = ["", bobs, bobs.split(".")[0] + "." + vote["csrf"].split(".")[1]]
    for url, fields in forms.items():
        for origin, csrf in [*((desk.url, csrf) for csrf in wrong), *((origin, vote["csrf"]) for origin in foreign)]:
            assert post_form(page, url, origin, **fields | {"csrf": csrf}).status == 403, (url, origin)
    for url in (f"{desk.url}/signin/token", desk.invite("bob")):
        assert post_form(page, url, foreign[0], token=desk.project.env["bob"], key="k").status == 403
    assert (who(page), desk.get(action)["status"], len(desk.effects())) == ("ann", "waiting_approval", 1)
    assert post_form(page, desk.card(action), desk.url, **vote).status == 303
    assert desk.get(action)["status"] == "approved"


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_the_cookie_is_kept_from_scripts_and_other_sites_and_under_tls_from_plain_http(desk, visit, tls):
    if tls:
        leaf, secret = trustme.CA().issue_cert("localhost"), desk.project.secret
        secret("cert.pem", leaf.cert_chain_pems[0].bytes().decode())
        secret("key.pem", leaf.private_key_pem.bytes().decode())
        desk.url = desk.url.replace("http:", "https:")
        desk.policy |= {"tls": {"cert": "cert.pem", "key": "key.pem"}, "public_url": desk.url}
    desk.serve()
    page = visit(ignore_https_errors=True)
    [cookie] = page.context.cookies()
    assert (who(page), cookie["httpOnly"], cookie["sameSite"]) == ("ann", True, "Lax")
    assert (cookie["secure"], cookie["name"].startswith("__Host-")) == (tls, tls)


def test_every_page_forbids_inline_scripts_framing_and_caching(desk, visit, page):
    desk.serve()
    card, inside = desk.card(desk.call()), visit()
    paths = ["", "doubts", "history", "policy", "runs/standing:bot", "actions/nonsense", "invite/spent"]
    for url in [card, card + "/edit", card + "?part=1", desk.invite(), *(f"{desk.url}/{path}" for path in paths)]:
        for headers in (fetch(inside, url).headers, inside.request.get(url).headers, page.request.get(url).headers):
            policy = dict(part.strip().split(" ", 1) for part in headers["content-security-policy"].split(";"))
            assert set(policy.values()) == {"'none'", "'self'"}, url
            assert {policy[name] for name in ("default-src", "frame-ancestors", "base-uri")} == {"'none'"}
            others = ["x-frame-options", "x-content-type-options", "cache-control", "referrer-policy"]
            assert [headers[name] for name in others] == ["DENY", "nosniff", "no-store", "same-origin"]


def test_signing_in_leads_only_to_the_gates_own_pages(desk, page):
    def lands_on(back):
        fields = {"token": desk.project.env["ann"], "key": "k", "back": back}
        answer = post_form(page, f"{desk.url}/signin/token", desk.url, **fields)
        return answer.headers["location"]

    desk.serve()
    host = desk.upstream.url.removeprefix("http://")
    assert lands_on("/history?q=a") == "/history?q=a"
    starts = ["http://", "//", "/\\", "/\t/", "\\\\", "@", "javascript://", "/policy\r\nLocation: //", quote("//", "")]
    assert {start: lands_on(start + host) for start in starts} == dict.fromkeys(starts, "/")


def test_an_invitation_has_the_gates_port_waits_for_a_reload_and_survives_a_double_click(desk, page):
    desk.serve()
    del desk.project.env["TRAINSTOP_URL"]
    desk.people["cy"] = {"roles": ["reviewer"]}
    desk.write()
    link = desk.invite("cy")
    assert link.startswith(f"{desk.url}/invite/")
    page.goto(link)
    says(page, "run trainstop reload")
    desk.reload()
    page.reload()
    # The first answer is held back until the second click has been made, as on a slow network.
    posts = []
    page.route(link, lambda route: posts.append(route))
    page.evaluate("[0, 150].forEach((ms) => setTimeout(() => document.querySelector('form .quiet').click(), ms))")
    page.wait_for_timeout(500)
    [post] = posts
    with page.expect_navigation():
        post.continue_()
    page.unroute(link)
    assert who(page) == "cy"
    page.goto(link)
    says(page, "You are already signed in")


def test_errors_are_pages_that_keep_the_cards_link_and_the_api_keeps_its_json(desk, visit):
    desk.people["bob"]["tenants"] = ["acme"]
    desk.serve()
    page = visit(action := desk.call(), "bob")
    says(page, "That did not work")
    press(page, "Sign in as someone else")
    use_token(page, "not a token")
    use_token(page, desk.project.env["ann"])
    assert (page.url, who(page)) == (desk.card(action), "ann")
    stale = post_form(page, page.url, desk.url, csrf="old." + page.evaluate("keyHeader")["Trainstop-Key"])
    assert stale.status == 403 and f'href="/actions/{action["id"]}"' in stale.text()

    for path, status, text in [
        ("signin", 200, "Use a token"),
        ("nowhere", 404, "no such page"),
        ("signout", 405, "so"),
    ]:
        answer = page.goto(f"{desk.url}/{path}")
        assert answer.status == status and "default-src 'none'" in answer.headers["content-security-policy"]
        says(page, text)
    for path, accept in [("v1/nowhere", "text/html"), (".well-known/nowhere", "text/html"), ("nowhere", "*/*")]:
        answer = page.request.get(f"{desk.url}/{path}", headers={"Accept": accept})
        assert (answer.status, answer.json()["detail"]) == (404, "There is no such route.")

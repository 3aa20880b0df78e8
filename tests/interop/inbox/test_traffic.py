"""Tests the cards of a sandboxed program's requests and pushes, in a browser and in a terminal."""

import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect
from rig import send

from .desk import offers_no, press, says
from .test_accessibility import RUN

PHONE = {"viewport": {"width": 320, "height": 640}}
GIT = "git -c user.name=Ada -c user.email=ada@example.com"


def serve(desk, url):
    desk.policy["agents"]["bot"]["hold_seconds"] = 0
    desk.policy["upstreams"] = {"desk": {"http": {"base_url": url}, "proxy": {}}}
    desk.serve()
    desk.project.env["TRAINSTOP_TOKEN"] = desk.project.env["ann"]


def request(desk, target, body, **headers):
    """Gives the gate a program's POST, as the sandbox would, and returns the JSON that the program gets."""
    wrapped = {"proxied-" + name.replace("_", "-"): value for name, value in headers.items()}
    wrapped |= {"trainstop-method": "POST", "trainstop-url": desk.upstream.url + target}
    _, answer = send("POST", desk.project.url + "/v1/sandbox/requests", desk.project.env["bot"], body, wrapped)
    return json.loads(answer)


def assert_usable_on_a_phone(page):
    """Opens everything that is folded away, and asserts that it fits the screen and that axe-core finds no fault."""
    page.evaluate("document.querySelectorAll('details').forEach((it) => { it.open = true })")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    cut_off = "(all) => all.filter((it) => it.getBoundingClientRect().right > 320).length"
    assert page.locator(".arguments *").evaluate_all(cut_off) == 0
    page.evaluate(f"() => {{ {Path(os.environ['NODE_PATH'], 'axe-core/axe.min.js').read_text()} }}")
    assert page.evaluate(RUN) == []


def test_a_request_reads_as_its_url_and_body_and_cannot_be_edited(desk, visit):
    serve(desk, desk.upstream.url + "/api")
    document = "mutation($id: ID!) {\n  tidy: deleteRepository(id: $id) {\n    id\n  }\n}"
    body = json.dumps({"query": document, "variables": {"id": "<b>R</b>\u202e_1", "keep": [7, "7"]}})
    headers = {"content_type": "application/json", "accept": "text/x-diff", "sudo": "root"}
    action = request(desk, "/api/graphql", body, **headers)

    page = visit(action, **PHONE)
    says(page, f"POST {desk.upstream.url}/api/graphql", ".arguments")
    expect(page.locator(".address").nth(1)).to_have_text("deleteRepository")
    shown = page.locator(".arguments").inner_text()
    assert document in shown and "<b>R</b>U+202E_1" in shown and "root" in shown and "text/x-diff" not in shown
    offers_no(page, "Edit it myself")
    assert_usable_on_a_phone(page)
    shown = page.locator(".arguments").inner_text()
    assert body in shown and "text/x-diff" in shown

    assert f"""
  POST {desk.upstream.url}/api/graphql
  Mutations: deleteRepository
  Body, sent as application/json:
    query:
      | mutation($id: ID!) {{
      |   tidy: deleteRepository(id: $id) {{
      |     id
      |   }}
      | }}
    variables:
      id: "<b>R</b>\\u202e_1"
      keep:
        - 7
        - "7"
  Headers:
    sudo: "root"
  Ordinary headers:
    accept: "text/x-diff"
""" in desk.project.trainstop("show", action["id"])

    page.goto(desk.card(action) + "/edit")
    says(page, "cannot be edited")
    page.goto(desk.card(action))
    press(page, "Approve and run")
    assert request(desk, "/api/graphql", body, **headers) == desk.upstream.answer
    assert [it.body for it in desk.upstream.log] == [body.encode()]


def test_a_repeated_key_is_never_merged_and_an_upload_shows_its_digest(desk, visit):
    serve(desk, desk.upstream.url)
    form, picture = "application/x-www-form-urlencoded", b"\x89PNG\0" * 300_000
    upload = ["image/png", "1.5 MB (1500000 bytes)", hashlib.sha256(picture).hexdigest()]
    cases = [
        ("/issues", '{"role":"guest","role":"admin"}', "application/json", ['{"role":"guest","role":"admin"}']),
        ("/issues?label=needs+work", "role=a+guest&role=an+admin", form, ["needs work", "a guest", "an admin"]),
        ("/pictures/" + "long" * 40, picture, "image/png", upload),
    ]
    page = visit(**PHONE)
    for target, body, content_type, texts in cases:
        action = request(desk, target, body, content_type=content_type)
        page.goto(desk.card(action))
        for card in page.locator(".arguments").inner_text(), desk.project.trainstop("show", action["id"]):
            assert all(text in card for text in [desk.upstream.url + target, *texts]), card
        assert_usable_on_a_phone(page)


class GitHandler(BaseHTTPRequestHandler):
    """Serves the repositories in the server's `folder` with `git http-backend`."""

    def do_POST(self):
        path, _, query = self.path.partition("?")
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": self.server.folder, "GIT_HTTP_EXPORT_ALL": "1"}
        env |= {"REMOTE_USER": "ada", "REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
        env |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
        env |= {"GIT_PROTOCOL": self.headers.get("Git-Protocol", "")}
        env |= {"HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", "")}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.check_output(["git", "http-backend"], input=body, env=env)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

    do_GET = do_POST


@pytest.fixture
def forge(tmp_path_factory):
    """Yields a git server whose repository `app.git` has the branches `main` and `old`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), GitHandler) as server:
        server.folder, server.url = str(tmp_path_factory.mktemp("forge")), f"http://127.0.0.1:{server.server_port}"
        commit = f"{GIT} commit -q --allow-empty -m"
        script = f"git init -qb main seed; cd seed; {commit} first; {commit} second; git branch old"
        script += "; git clone -q --bare . ../app.git"
        env = {"PATH": os.environ["PATH"], "HOME": server.folder}
        subprocess.run(["sh", "-ec", script], cwd=server.folder, env=env, check=True)
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_push_shows_its_refs_commits_and_files_and_warns_of_what_it_destroys(desk, visit, forge, tmp_path_factory):
    serve(desk, forge.url)
    script = f"""git clone -q {forge.url}/app.git && cd app && git rev-parse HEAD && git reset -q --hard HEAD~
        for n in $(seq 12); do echo $n > "part $n.txt"; git add .; {GIT} commit -qm "Add <i>part</i> $n"; done
        git rev-parse HEAD; git push -f origin main :old HEAD:refs/heads/new"""
    env = desk.project.env | {"TRAINSTOP_TOKEN": desk.project.env["bot"]}
    env["TRAINSTOP_CONFIG"] = str(desk.project.folder / "trainstop.yaml")
    command = ["trainstop", "sandbox", "--", "sh", "-c", script]
    work = tmp_path_factory.mktemp("work")
    done = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True, check=False)
    assert "remote rejected" in done.stderr, done.stderr
    (action,) = desk.project.waiting()

    page = visit(**PHONE)
    says(page, "Overwrites refs/heads/main")
    page.goto(desk.card(action))
    expect(page.locator(".note.bad")).to_have_count(2)
    assert_usable_on_a_phone(page)
    assert page.inner_text("h1") == "Force-push over main in app.git, and change 2 more refs"
    texts = [f"{forge.url}/app.git", *done.stdout.split(), "12 commits", "12 files", "Ada"]
    texts += ["This is a force push. It overwrites refs/heads/main, and 1 commit on it may be lost."]
    texts += ["This deletes refs/heads/old", "Creates refs/heads/new"]
    texts += [text for n in range(1, 13) for text in (f"Add <i>part</i> {n}", f"part {n}.txt")]
    for card in page.locator(".story").inner_text(), desk.project.trainstop("show", action["id"]):
        assert [text for text in texts if text not in card] == [], card

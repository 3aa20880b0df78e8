"""Signs in through Chromium to servers that are built on the official SDKs and on oidc-provider."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from faults.postgres import Postgres
from inbox.conftest import FLAGS
from playwright.sync_api import sync_playwright
from rig import ask, free_port, outcome

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "these tests need chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture(autouse=True)
def node_packages(project):
    project.env["NODE_PATH"] = os.environ["NODE_PATH"]


@pytest.fixture
def open_link(browser):
    """Returns a function that opens a link in a new browser profile, and gives a user name if the page asks for one."""

    def open_link(link, user=None):
        page = browser.new_page()
        page.goto(link)
        if user:
            page.fill("[name=user]", user)
            page.click("button")
            page.wait_for_url(lambda url: urlsplit(url).port != urlsplit(link).port)
        return page

    return open_link


def run_with_browser(project, open_link, *words, user=None):
    """Runs a command that prints a sign-in link, follows that link, and returns what the command prints afterwards."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(["trainstop", *words], cwd=project.folder, env=project.env, **pipes) as command:
        try:
            printed = ""
            while not (link := re.search(r"^  (http\S*code_challenge\S*)$", printed, re.MULTILINE)):
                line = command.stdout.readline()
                assert line, printed
                printed += line
            assert "You are signed in" in open_link(link[1], user).content()
            printed = command.stdout.read()
            assert command.wait() == 0, printed
        finally:
            command.kill()
    return printed


def notes_policy(port, per):
    return {
        "credentials": {"account": {"sign_in": {"per": per}}},
        "upstreams": {"notes": {"mcp": {"url": f"http://127.0.0.1:{port}/mcp"}, "credential": "account"}},
        "tools": {"use_up_token": {"risk": "read"}},
    }


def test_init_signs_in_to_the_typescript_sdks_example(project, start, open_link):
    port = free_port()
    log = start(port, "node", HERE / "typescript_example.cjs", str(port), str(free_port()), "--oauth", "--oauth-strict")
    servers = {"mcpServers": {"demo": {"type": "http", "url": f"http://localhost:{port}/mcp"}}}
    (project.folder / "client.json").write_text(json.dumps(servers))
    printed = run_with_browser(project, open_link, "init", "--from", "client.json")
    assert "sign_in" in (project.folder / "trainstop.yaml").read_text(), printed

    project.env["AGENT_TOKEN"] = project.trainstop("token", "create", "agent").strip()
    project.env["OWN_TOKEN"] = project.trainstop("token", "create", "me").strip()
    project.serve()
    action = project.call("greet", name="Ann")
    vote = {"decision": "approve", "fingerprint": action["fingerprint"]}
    project.post(f"/v1/actions/{action['id']}/votes", vote, "OWN_TOKEN")
    assert "Hello, Ann!" in json.dumps(project.post(f"/v1/actions/{action['id']}/resume", {})["result"])
    assert "Authenticated user" in log.read_text()

    assert json.loads(project.trainstop("logout", "demo", "--json"))["was_signed_in"]


def test_a_sign_in_to_the_python_sdk_is_refreshed_migrated_and_revoked(project, start, open_link):
    port = free_port()
    log = start(port, sys.executable, HERE / "python_server.py", str(port))
    project.serve_policy(**notes_policy(port, "gate"))
    assert outcome(project.call("use_up_token")) == ("failed", "sign_in_required")
    run_with_browser(project, open_link, "login", "notes")
    assert project.call("use_up_token")["result"] == {"result": "[secret]"}

    project.stop()
    [key] = Path(project.env["HOME"]).glob("**/trainstop/*/key")
    with Postgres() as postgres:
        project.env |= {"TRAINSTOP_DATABASE": postgres.create().url(), "TRAINSTOP_KEY": key.read_text().strip()}
        project.trainstop("migrate")
        project.serve()
        assert project.call("use_up_token")["result"] == {"result": "[secret]"}
        assert json.loads(project.trainstop("logout", "notes", "--json"))["revoked"]
        assert outcome(project.call("use_up_token")) == ("failed", "sign_in_required")
        project.stop()
    resource = f"http://127.0.0.1:{port}/mcp"
    assert log.read_text().splitlines()[:3] == [
        f"signed in for {resource}",
        f"refreshed for {resource}",
        "revoked RefreshToken",
    ]


def test_two_users_sign_in_through_oidc_provider(project, start, open_link, upstream):
    port = free_port()
    log = start(port, "node", HERE / "oidc_server.cjs", str(port), str(free_port()))
    project.make_tokens("HOST_TOKEN")
    project.serve_policy(
        hosts={"app": {"token": {"env": "HOST_TOKEN"}, "agents": ["bot"]}}, **notes_policy(port, "user")
    )
    run_with_browser(project, open_link, "login", "notes", user="ops")
    project.trainstop("pin", "--yes")
    project.stop()
    project.serve()

    def as_host(path, **body):
        return project.post(path, body, "HOST_TOKEN")

    def call(run):
        return outcome(
            ask("POST", project.url + "/v1/actions", run["token"], {"tool": "use_up_token", "arguments": {}})
        )

    ann, bob = (as_host("/v1/runs", agent="bot", run_id=user, user=user) for user in ("ann", "bob"))
    link = as_host("/v1/runs/ann/sign-in", upstream="notes", return_url=f"{upstream.url}/done")["url"]
    [code] = parse_qs(urlsplit(open_link(link, "ann").url).query)["code"]
    as_host("/v1/sign-ins/confirm", code=code, user="ann")
    assert [call(ann)[0], call(bob)[1]] == ["completed", "sign_in_required"]

    page = open_link(as_host("/v1/runs/bob/sign-in", upstream="notes")["url"], "bob")
    as_host("/v1/sign-ins/confirm", code=page.get_by_label("Your code").input_value(), user="bob")
    assert [call(bob)[0], call(ann)[0]] == ["completed", "completed"]
    assert as_host("/v1/sign-ins/end", upstream="notes", user="ann")["revoked"]
    assert call(ann) == ("failed", "sign_in_required")
    lines = log.read_text().splitlines()
    assert [line for line in lines if line.startswith("called")] == ["called by ann", "called by bob", "called by ann"]
    assert "refresh_token for ann" in lines and "revoked" in lines

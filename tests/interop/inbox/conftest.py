"""Fixtures for the inbox tests: one shared Chromium, a new browser profile for each person, and a mail server."""

import email
import email.policy
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from aiosmtpd.controller import Controller
from playwright.sync_api import expect, sync_playwright
from rig import free_port

pytest.register_assert_rewrite("inbox.desk")
from .desk import Desk, use_token

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="package")
def browser():
    program = shutil.which("chromium")
    assert program, "these tests need chromium on the PATH"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def desk(project, upstream):
    return Desk(project, upstream)


@pytest.fixture
def new_page(browser, project):
    """Yields a function that opens a page in a new browser profile.

    The test fails if any page has a script error, violates the content security policy, opens a dialog, or sends a
    request to another machine.
    """
    contexts, faults = [], []

    def on_console(message):
        # Chromium logs every 4xx response and lost connection as a console error, but the tests cause those on purpose.
        expected = r"responded with a status of 4\d\d|ERR_INTERNET_DISCONNECTED"
        if message.type == "error" and not re.search(expected, message.text):
            faults.append(message.text)

    def on_request(request):
        if urlsplit(request.url).hostname not in ("localhost", "127.0.0.1"):
            faults.append(request.url)

    def new_page(**options):
        contexts.append(context := browser.new_context(**options))
        context.on("console", on_console)
        context.on("request", on_request)
        context.on("weberror", lambda it: faults.append(it.error))
        context.on("dialog", lambda it: (faults.append(it.message), it.dismiss()))
        return context.new_page()

    yield new_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def visit(desk, new_page):
    """Returns a function that opens an action's card, or the inbox, and signs in with a token.

    A token does not count as strong authentication.
    """

    def visit(action=None, name="ann", **options):
        page = new_page(**options)
        page.goto(desk.card(action) if action else desk.url)
        use_token(page, desk.project.env[name])
        return page

    return visit


@pytest.fixture
def agent_waits(desk):
    """Yields a function that makes the agent wait for a decision on an action, and returns the answer as a future."""
    pool = ThreadPoolExecutor()
    yield lambda action: pool.submit(desk.resume, action, wait_seconds=100)
    pool.shutdown(wait=False)


class Mailbox:
    def __init__(self):
        self.port, self.log, self.greetings = free_port(), [], []
        server = {"smtp": f"smtp://127.0.0.1:{self.port}", "from": "gate@example.com", "to": ["ops@example.com"]}
        self.channel = {"email": server}

    async def handle_DATA(self, server, session, envelope):
        self.greetings.append(session.host_name)
        self.log.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"


@pytest.fixture
def mailbox():
    mailbox = Mailbox()
    server = Controller(mailbox, "127.0.0.1", mailbox.port, server_hostname="localhost", ready_timeout=60)
    server.start()
    yield mailbox
    server.stop()

"""A gate in front of a mock help desk that logs its calls, and helpers that act as a person at the gate's pages."""

import base64
import hashlib
import hmac
import json
import secrets
import time
from contextlib import contextmanager

from playwright.sync_api import expect
from rig import ask, free_port

PEOPLE = {
    "ann": {"roles": ["reviewer"], "aliases": ["ann@example.com"]},
    "bob": {"roles": ["reviewer"]},
    "eve": {"roles": ["auditor"]},
    "root": {"roles": ["admin"]},
}
TICKET = {"ticket": "{args.ticket}"}
TOOLS = {
    "read": {"risk": "read"},
    "send": {
        "risk": "external",
        "title": "Write on {args.ticket}",
        "resource": "ticket:{args.ticket}",
        "rules": [{"name": "no_passwords", "when": "args.text == 'the password'", "then": "deny"}],
    },
    "label": {
        "risk": "reversible",
        "resource": "ticket:{args.ticket}",
        "rollback": {
            "before": {"tool": "read", "arguments": TICKET},
            "tool": "restore",
            "arguments": TICKET | {"text": "{before.label}"},
        },
    },
    "restore": {"risk": "external", "resource": "ticket:{args.ticket}"},
    "charge": {"risk": "external", "approval": {"required": False}, "resource": "ticket:{args.ticket}"},
    "deploy": {"risk": "critical", "approval": {"reviewer_role": "reviewer"}},
}
ARGUMENTS = {"ticket": "T-1", "text": "Hello"}
WEBHOOK_SECRET = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
TOTP_KEY = secrets.token_bytes(20)


class Desk:
    """The gate and the help desk. A test may change `policy` and `tools` before it calls `serve` or `reload`."""

    def __init__(self, project, upstream):
        self.project, self.upstream, self.port = project, upstream, free_port()
        self.url, upstream.answer = f"http://localhost:{self.port}", {"label": "old"}
        project.make_tokens("bot", "app", *PEOPLE)
        project.env |= {"WEBHOOK_SECRET": WEBHOOK_SECRET, "TOTP": base64.b32encode(TOTP_KEY).decode()}
        self.people = {name: person | {"token": {"env": name}} for name, person in PEOPLE.items()}
        self.tools = {name: tool | {"request": {"method": "POST", "path": f"/{name}"}} for name, tool in TOOLS.items()}
        self.allow(*ARGUMENTS)
        self.policy = {
            "version": 1,
            "agents": {"bot": {"token": {"env": "bot"}, "environment": "production", "tools": ["*"]}},
            "hosts": {"app": {"token": {"env": "app"}, "agents": ["bot"]}},
            "upstreams": {"desk": {"http": {"base_url": upstream.url}}},
            "people": self.people,
            "tools": self.tools,
        }

    def allow(self, *names):
        """Adds arguments with these names, of any type, to every tool's schema."""
        for tool in self.tools.values():
            schema = tool.setdefault("schema", {"type": "object", "properties": {}})
            schema["properties"] |= {name: {} for name in names}

    def serve(self, **more):
        self.policy |= more
        self.write()
        self.project.serve(self.port)

    def reload(self):
        self.write()
        self.project.post("/v1/policy/reload", {}, "root")

    def write(self):
        (self.project.folder / "trainstop.yaml").write_text(json.dumps(self.policy))

    def open_run(self, **run):
        """Opens a run and returns its id. The agent's later calls are made in that run."""
        run = self.project.post("/v1/runs", {"agent": "bot", **run}, "app")
        self.project.env["run"] = run["token"]
        return run["run_id"]

    def as_agent(self, path, body):
        return self.project.post(path, body, "run" if "run" in self.project.env else "bot")

    def call(self, tool="send", /, **arguments):
        return self.as_agent("/v1/actions", {"tool": tool, "arguments": ARGUMENTS | arguments})

    def call_in_doubt(self, **arguments):
        self.upstream.status = 500
        action = self.call("charge", **arguments)
        self.upstream.status = 200
        assert action["status"] == "unknown"
        return action

    def resume(self, action, wait_seconds=0):
        return self.as_agent(f"/v1/actions/{action['id']}/resume", {"wait_seconds": wait_seconds})

    def vote(self, action, decision, by="bob", **more):
        vote = {"decision": decision, "fingerprint": action["fingerprint"], **more}
        return self.project.post(f"/v1/actions/{action['id']}/votes", vote, by)

    def get(self, action):
        return ask("GET", f"{self.project.url}/v1/actions/{action['id']}", self.project.env["root"])

    def card(self, action):
        return f"{self.url}/actions/{action['id']}"

    def invite(self, name="ann", *more):
        return self.project.trainstop("invite", name, *more).strip()

    def effects(self):
        """Returns the tool and the arguments of each write that the help desk received."""
        return [(it.path[1:], json.loads(it.body)) for it in self.upstream.log if it.path != "/read"]

    def assert_still_waits(self, action):
        assert self.resume(action)["status"] == "waiting_approval"
        assert self.effects() == []


def press(page, name):
    """Clicks the button or link whose label contains `name`, and waits for the next page to load."""
    with page.expect_navigation():
        control(page, name).click()


def is_refused(page, name, why):
    """Clicks a button, and waits for the page to say why the gate refused it."""
    control(page, name).click()
    says(page, why, "#sending[role=alert]")


def open_choices(page):
    """Opens the note and the other choices from the bar on a phone."""
    page.click("#more-choices")


def control(page, name):
    return page.locator("button:visible, a:visible").filter(has_text=name).first


def says(page, text, where="main"):
    expect(page.locator(where)).to_contain_text(text)


def offers_no(page, name):
    expect(control(page, name)).to_have_count(0)


def who(page):
    """Reloads the page, and returns the name of the signed-in person, or None."""
    page.reload()
    return next(iter(page.locator(".who span").all_inner_texts()), None)


def use_token(page, token):
    page.get_by_text("Use a token").click()
    page.fill("#token", token)
    with page.expect_navigation():
        page.press("#token", "Enter")


def post_form(page, url, origin, **fields):
    """Posts a form directly, with the browser's cookies and the given `Origin` header."""
    return page.request.post(url, form=fields, headers={"Origin": origin} if origin else {}, max_redirects=0)


def fetch(page, url):
    """Fetches `url` as the page's own script would, with the browser's cookies and its `Trainstop-Key` header."""
    return page.request.get(url, headers=page.evaluate("keyHeader"))


def settled(page):
    """Waits until the page's buttons accept taps. They ignore taps for a moment after the page changes."""
    expect(page.locator(".settling")).to_have_count(0)


def approval_from(page):
    """Returns the form fields for approving the card's action, even if the card shows no Approve button."""
    fields = {name: page.input_value(f"#decision [name={name}]") for name in ("csrf", "fingerprint")}
    return fields | {"do": "approve"}


def freeze(page):
    """Stops the card from receiving live updates, so that it goes stale as it would on a phone that was asleep."""
    page.route(lambda url: url.endswith("?part=1"), lambda route: route.fulfill(body=""))


class Passkey:
    """A virtual authenticator in the page's browser, enrolled through an invitation."""

    def __init__(self, page, link):
        self.page = page
        self.cdp = page.context.new_cdp_session(page)
        self.cdp.send("WebAuthn.enable")
        options = dict.fromkeys(["hasResidentKey", "hasUserVerification", "isUserVerified"], True)
        options |= {"protocol": "ctap2", "transport": "internal"}
        self.id = self.cdp.send("WebAuthn.addVirtualAuthenticator", {"options": options})
        self.enrol(link)

    def enrol(self, link):
        self.page.goto(link)
        press(self.page, "Create a passkey")
        says(self.page, "Inbox", "h1")

    def uses(self):
        [credential] = self.cdp.send("WebAuthn.getCredentials", self.id)["credentials"]
        return credential["signCount"]

    @contextmanager
    def failing_user_verification(self):
        self.cdp.send("WebAuthn.setResponseOverrideBits", self.id | {"isBadUV": True})
        yield
        self.cdp.send("WebAuthn.setResponseOverrideBits", self.id)


def totp(steps_ahead=0):
    mac = hmac.digest(TOTP_KEY, (int(time.time()) // 30 + steps_ahead).to_bytes(8), hashlib.sha1)
    return f"{(int.from_bytes(mac[mac[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"


def webhook(server):
    return {"webhook": {"url": server.url, "secret": {"env": "WEBHOOK_SECRET"}}}


def slack(desk, server):
    return {"slack": desk.project.secret(f"slack-{server.server_port}.url", server.url + "/services/x")}

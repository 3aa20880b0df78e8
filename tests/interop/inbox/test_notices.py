"""Tests notices, the webhook and chat messages about actions, by checking what their receivers log."""

import json
import socket
import time
from email.utils import formatdate

import pytest
from rig import until
from standardwebhooks import Webhook, WebhookVerificationError

from .desk import ARGUMENTS, WEBHOOK_SECRET, press, slack, webhook


def verified(request):
    return Webhook(WEBHOOK_SECRET).verify(request.body, request.headers)


def heard(server, count):
    """Waits until the server has received `count` notices, and returns the type and the action id of each."""
    until(lambda: len(server.log) >= count)
    return sorted((notice["type"], notice["data"]["id"]) for notice in map(verified, server.log))


@pytest.fixture
def hook(start_upstream):
    return start_upstream()


def test_a_webhook_is_signed_as_standard_webhooks_says_and_shows_only_what_the_audit_does(desk, hook):
    desk.tools["send"]["audit"] = {"show": ["ticket"]}
    desk.serve(notify=[webhook(hook)])
    run, action = desk.open_run(tenant="acme"), desk.call()
    assert heard(hook, 1) == [("action.waiting", action["id"])]
    [request] = hook.log
    wanted = {"run_id": run, "tool": "send", "tenant": "acme", "url": desk.card(action), "show": {"ticket": "T-1"}}
    assert verified(request)["data"].items() >= wanted.items() and b"Hello" not in request.body
    with pytest.raises(WebhookVerificationError):
        verified(request._replace(body=request.body.replace(b"T-1", b"T-2")))


def test_a_request_that_nobody_answers_is_repeated_with_the_time_left(desk, hook, start_upstream):
    chat = start_upstream()
    desk.tools["send"]["approval"] = {"ttl_seconds": 12}
    desk.serve(notify=[webhook(hook), slack(desk, chat)])
    action = desk.call()
    assert heard(hook, 2) == [("action.waiting", action["id"])] * 2
    assert [verified(request)["data"]["reminder"] for request in hook.log] == [False, True]
    assert verified(hook.log[1])["data"]["expires_at"] == action["approval"]["expires_at"]
    assert len({request.headers["webhook-id"] for request in hook.log}) == 2
    reminder = json.loads(until(lambda: chat.log[1:])[0].body)
    assert reminder["text"] == "Reminder: approval needed for send"
    assert "expires in less than a minute" in reminder["blocks"][1]["text"]["text"]


def test_slack_gets_plain_text_and_one_link(desk, hook):
    desk.serve(notify=[slack(desk, hook)])
    action = desk.call("deploy")
    [request] = until(lambda: hook.log)
    body = json.loads(request.body)
    assert (request.path, body["text"], body["unfurl_links"]) == ("/services/x", "Approval needed: deploy", False)
    heading, words, link = [block["text"] for block in body["blocks"]]
    assert heading["type"] == words["type"] == "plain_text"
    assert words["text"].startswith("bot asks to run deploy in production. It is a critical action.")
    assert link["text"] == f"<{desk.card(action)}|Review it in trainstop>"


def test_a_channel_hears_only_of_its_roles_and_tenants(desk, start_upstream):
    everything, releases, acme = start_upstream(), start_upstream(), start_upstream()
    desk.tools["deploy"]["approval"] = {"reviewer_role": "releases"}
    desk.people["bob"]["roles"] = ["releases"]
    filtered = [webhook(releases) | {"roles": ["releases"]}, webhook(acme) | {"tenants": ["acme"]}]
    desk.serve(notify=[webhook(everything), *filtered])
    desk.call("label", ticket="T-0")
    doubt, deploy = ("action.unknown", desk.call_in_doubt(ticket="T-2")["id"]), desk.call("deploy")
    desk.open_run(tenant="acme")
    deploy, send, both = [("action.waiting", it["id"]) for it in (deploy, desk.call(), desk.call("deploy"))]
    assert heard(everything, 4) == sorted([doubt, deploy, send, both])
    assert heard(releases, 2) == sorted([deploy, both])
    assert heard(acme, 2) == sorted([send, both])


def test_a_decision_on_the_card_wakes_the_runs_host(desk, visit, hook):
    desk.policy["hosts"]["app"] |= webhook(hook)
    desk.serve()
    desk.vote(desk.call(ticket="Of no host"), "reject")
    run = desk.open_run()
    action = desk.as_agent("/v1/actions", {"tool": "send", "arguments": ARGUMENTS, "action_id": "step-7"})
    press(visit(action), "Approve and run")
    assert heard(hook, 1) == [("action.decided", action["id"])]
    data = verified(hook.log[0])["data"]
    assert (data["run_id"], data["action_id"], data["status"], desk.effects()) == (run, "step-7", "approved", [])
    desk.resume(data)
    assert desk.effects() == [("send", ARGUMENTS)]


def test_a_refused_notice_is_sent_again_under_the_same_id(desk, hook):
    hook.status = 503
    desk.serve(notify=[webhook(hook)])
    action = desk.call()
    until(lambda: hook.log)
    hook.status = 200
    until(lambda: hook.log[-1].status == 200)
    assert set(heard(hook, 2)) == {("action.waiting", action["id"])}
    assert len({(it.headers["webhook-id"], it.body) for it in hook.log}) == 1
    desk.call(ticket="T-2")
    until(lambda: verified(hook.log[-1])["data"]["id"] != action["id"])
    assert hook.log[-1].headers["webhook-id"] != hook.log[0].headers["webhook-id"]


def test_a_receiver_hears_nothing_until_its_retry_after_is_over(desk, start_upstream):
    chat, hook = start_upstream(), start_upstream()
    desk.serve(notify=[slack(desk, chat), webhook(hook)])
    date = int(time.time()) + 4
    chat.status, chat.headers = 429, {"Retry-After": "3"}
    hook.status, hook.headers = 503, {"Retry-After": formatdate(date, usegmt=True)}
    desk.call()
    until(lambda: chat.log and hook.log)
    chat.status = hook.status = 200
    # Neither a new notice nor a reload ends the wait.
    desk.call(ticket="T-2")
    desk.reload()
    until(lambda: len(chat.log) == len(hook.log) == 3)
    assert chat.log[1].at >= chat.log[0].at + 3 and hook.log[1].at >= date


def test_the_gate_greets_a_mail_server_with_the_senders_domain(desk, mailbox):
    mailbox.channel["email"]["from"] = "The gate <gate@mail.example.com>"
    desk.serve(notify=[mailbox.channel])
    desk.call()
    assert until(lambda: mailbox.greetings) == ["mail.example.com"]


def test_notices_outlive_a_killed_gate(desk, hook):
    hook.answering.clear()
    desk.serve(notify=[webhook(hook)])
    first = desk.call()
    in_flight = until(lambda: hook.log)[0]
    second = desk.call(ticket="T-2")
    desk.project.kill()
    hook.answering.set()
    hook.log.clear()
    desk.serve()
    until(lambda: len({it.body for it in hook.log}) == 2)
    ids = {verified(it)["data"]["id"]: it.headers["webhook-id"] for it in hook.log}
    assert ids.keys() == {first["id"], second["id"]}
    assert ids[first["id"]] == in_flight.headers["webhook-id"]


def test_a_hanging_or_dead_channel_holds_up_no_action_and_no_other_channel(desk, hook):
    with socket.create_server(("127.0.0.1", 0)) as hanging, socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        urls = [f"http://127.0.0.1:{it.getsockname()[1]}" for it in (hanging, dead)]
        broken = [{"webhook": webhook(hook)["webhook"] | {"url": url}} for url in urls]
        desk.serve(notify=[*broken, webhook(hook)])
        first = desk.call()
        with hanging.accept()[0] as connection:
            second = desk.call(ticket="T-2")
            assert heard(hook, 2) == sorted(("action.waiting", it["id"]) for it in (first, second))
            desk.vote(first, "approve")
            assert desk.resume(first)["status"] == "completed"
            assert desk.effects() == [("send", ARGUMENTS)]

            # The first attempt's connection is still open. If the action had waited for that attempt to time out, the
            # gate would have closed the connection by now.
            assert connection.recv(4) == b"POST"
            connection.setblocking(False)
            with pytest.raises(BlockingIOError):
                while connection.recv(4096):
                    pass


def test_a_new_notice_does_not_wait_for_the_pauses_of_refused_ones(desk, hook):
    hook.status = 404
    desk.serve(notify=[webhook(hook)])
    # If all notices shared one backoff that grew with each refusal, the last notice would wait for hours.
    actions = {desk.call(ticket=f"T-{number}")["id"] for number in range(20)}
    until(lambda: {verified(it)["data"]["id"] for it in hook.log} == actions)

"""Tests that work begun at one node can continue at any other. These tests share one cluster of three nodes."""

import json
import re
import secrets
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest
from rig import ask, outcome, send, until

from .fleet import TOKENS, Site, tool

PUBLIC_URL = "https://gate.example"


@pytest.fixture(scope="module")
def cluster(server, tmp_path_factory):
    with server.tidy(), Site(tmp_path_factory.mktemp("cluster")) as site:
        site.use(server.create())
        site.policy["public_url"] = PUBLIC_URL
        site.policy["tools"]["look"]["result"] = {"labels": {"$.email": {"label": "record", "kind": "email"}}}
        sourced = {"to": {"kind": "email", "from": ["record"], "otherwise": "deny"}}
        site.policy["tools"]["mail"] = tool("mail", approval={"required": False}, arguments=sourced)
        site.save()
        site.serve_together()
        yield site


@pytest.fixture
def nodes(cluster):
    yield cluster.nodes
    cluster.assert_invariants()


def browse(node, path, cookie="", **form):
    """Sends a request as a browser behind a load balancer would. Returns the status, the new cookie and the page."""
    connection = HTTPConnection(urlsplit(node.url).netloc)
    try:
        headers = {"Origin": PUBLIC_URL, "Cookie": cookie}
        connection.request("POST" if form else "GET", path, urlencode(form) or None, headers)
        answer = connection.getresponse()
        return answer.status, answer.getheader("Set-Cookie", "").split(";")[0], answer.read().decode()
    finally:
        connection.close()


def test_a_sign_in_and_a_sign_out_hold_at_every_node(cluster, nodes):
    first, second, third = nodes
    action = first.call("send", "by-card")
    card, link = f"/actions/{action['id']}", urlsplit(cluster.trainstop("invite", "ann").split()[0]).path
    status, cookie, _ = browse(first, link, go="on")
    assert (status, browse(second, link)[0]) == (303, 410)
    csrf = re.search('name="csrf" value="([^"]+)"', browse(second, card, cookie)[2])[1]
    assert browse(third, card, cookie, csrf=csrf, do="approve", fingerprint=action["fingerprint"])[0] == 303
    assert outcome(first.call("send", "by-card")) == ("completed", "approved")
    assert browse(second, "/signout", cookie, csrf=csrf)[0] == 303
    assert all("<h1>Sign in</h1>" in browse(node, card, cookie)[2] for node in nodes)
    assert cluster.effects().count("by-card") == 1


def test_an_mcp_task_is_begun_approved_and_fetched_at_three_nodes(cluster, nodes):
    first, second, third = nodes
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2025-11-25",
    }

    def rpc(node, method, **params):
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        status, answer = send("POST", node.url + "/mcp", TOKENS["BOT"], request, headers)
        assert status == 200, answer
        return json.loads(re.findall(rb"\{.*\}", answer)[-1])["result"]

    task = rpc(first, "tools/call", name="send", arguments={"n": "task"}, task={})["task"]["taskId"]
    assert rpc(third, "tasks/get", taskId=task)["status"] == "working"
    second.approve(second.show({"id": task}))
    for node in (third, first, second):
        assert outcome(rpc(node, "tasks/result", taskId=task)["_meta"]["trainstop/action"]) == ("completed", "approved")
    assert cluster.effects().count("task") == 1


def test_a_vote_wakes_the_calls_that_other_nodes_hold_and_one_of_them_runs(cluster, nodes, meanwhile):
    first, second, third = nodes
    held = [meanwhile(node.call, "send", "held", wait_seconds=100) for node in (first, second)]
    waiting = third.url + "/v1/actions?status=waiting_approval"
    [action] = until(lambda: [it for it in ask("GET", waiting, TOKENS["ANN"])["items"] if it["action_id"] == "held"])
    third.approve(action)
    assert [outcome(call.result()) for call in held] == [("completed", "approved")] * 2
    assert cluster.effects().count("held") == 1


def test_what_a_read_returned_vouches_for_a_value_at_once_at_another_node(cluster, nodes):
    for number in range(6):
        reader, writer, address = nodes[number % 3], nodes[(number + 1) % 3], f"customer{number}@example.com"
        assert outcome(writer.call("mail", f"early-{number}", to=address)) == ("denied", "untrusted_source")
        cluster.tool.answer = {"email": address}
        # The read has no `action_id`, because a read that has one always waits for its commit.
        ask("POST", reader.url + "/v1/actions", TOKENS["BOT"], {"tool": "look", "arguments": {"n": str(number)}})
        assert writer.call("mail", f"mail-{number}", to=address)["status"] == "completed"
    assert [n for name, n in cluster.received() if name == "mail"] == [f"mail-{number}" for number in range(6)]


def test_a_revoked_token_is_refused_at_once_at_every_node(cluster, nodes):
    token = cluster.trainstop("token", "create", "guest")
    assert all(node.call("post", "by-guest", token)["status"] == "completed" for node in nodes)
    cluster.trainstop("token", "revoke", "guest")
    assert [node.attempt(name, "revoked", token)[0] for node in nodes for name in ("look", "post")] == [401] * 6
    assert "revoked" not in [n for _, n in cluster.received()]


def test_a_token_that_is_replaced_in_its_file_ends_at_every_node_with_one_reload(cluster, nodes):
    file, (old, new) = cluster.folder / "filed.token", (secrets.token_hex() for _ in range(2))
    file.touch(0o600)
    cluster.policy["agents"]["filed"] = {"token": {"file": file.name}, "tools": ["*"]}
    cluster.save()
    for token, expected in [(old, [200, 401]), (new, [401, 200])]:
        file.write_text(token)
        nodes[0].as_ann("/v1/policy/reload")
        assert [[node.attempt("look", "filed", it)[0] for it in (old, new)] for node in nodes] == [expected] * 3


def test_a_reload_at_one_node_is_in_force_at_once_at_all_and_an_old_file_does_not_undo_it(cluster, nodes):
    first, second, third = nodes
    tools = cluster.policy["tools"]
    tools |= {"peek": tool("look", "read"), "wipe": tool("wipe")}
    cluster.save()
    first.as_ann("/v1/policy/reload")
    assert second.call("peek", "allowed")["status"] == "completed"
    third.approve(third.call("wipe", "withdrawn"))
    (cluster.folder / "old.yaml").write_text(json.dumps(cluster.policy))

    del tools["peek"], tools["wipe"]
    cluster.save()
    # The nodes share one file, so this node has had the file in force, and may change it back.
    second.as_ann("/v1/policy/reload")
    assert outcome(first.call("peek", "withdrawn-read")) == ("denied", "unknown_tool")
    third.stop()
    third.flags = ["--config", "old.yaml"]
    third.start().await_listening()
    assert outcome(third.call("peek", "withdrawn-too")) == ("denied", "unknown_tool")
    assert third.call("wipe", "withdrawn")["status"] == "blocked"
    assert [n for _, n in cluster.received() if n.startswith("withdrawn")] == []


AWKWARD = {"nul": "a\0b", "long": "".join(chr(0x4E00 + n * 7919 % 20000) for n in range(3000))}


@pytest.mark.parametrize("text", AWKWARD)
@pytest.mark.parametrize("field", ["tool", "run_id", "tenant"])
def test_text_that_postgresql_cannot_hold_fails_no_commit(nodes, field, text):
    """This matters because a failed commit also fails the other callers' commands in the same batch."""
    given, node = {field: AWKWARD[text]}, nodes[0]
    until(node.is_ready)
    run = {"agent": "bot"} | ({} if field == "tool" else given)
    status, answer = send("POST", node.url + "/v1/runs", TOKENS["APP"], json.dumps(run))
    if status == 201:
        status, answer = node.attempt(given.get("tool", "post"), f"{field}-{text}", json.loads(answer)["token"])
    assert status in (200, 400), answer

"""Tests three nodes on one database while a node dies or freezes, or the database goes down."""

import base64
import json
import secrets
import subprocess
import time

import pytest
from rig import outcome, send, until

from .crowd import Crowd
from .fleet import TOKENS, LoggingUpstream, paused, tool
from .postgres import LEDGER

# This statement blocks access to large values. PostgreSQL keeps them in a separate TOAST table, which `LOCK` refuses to
# lock, but which `REINDEX` locks as a side effect.
LARGE_VALUES = """DO $$ BEGIN EXECUTE (
    SELECT 'REINDEX TABLE ' || reltoastrelid::regclass FROM pg_class WHERE relname = 'trainstop_actions'
); END $$"""
# Under this lock the gate's writer can begin its transaction and load rows, but then blocks with its `COMMIT` already
# sent.
WRITES = "LOCK trainstop_journal IN EXCLUSIVE MODE"


def test_nodes_that_start_together_make_one_store_and_outlive_each_other(site, database):
    nodes = site.serve_together()
    with Crowd(site) as crowd:
        for node in nodes:
            crowd.await_effects(4)
            node.kill()
            crowd.await_effects(4)
            node.start().await_listening()
    crowd.assert_invariants()
    assert [event["type"] for event in site.events()].count("policy_published") == 1


def test_a_node_that_starts_leaves_another_nodes_call_alone(site, database, meanwhile):
    first = site.serve()
    with paused(site.tool):
        calling = meanwhile(first.call, "post", "slow")
        until(site.effects)
        assert site.serve().call("post", "slow")["status"] == "executing"
    assert outcome(calling.result()) == ("completed", "policy_allowed")
    site.assert_invariants()


def test_a_node_that_freezes_with_the_ledgers_lock_loses_it(site, database, meanwhile):
    frozen, second, third = site.serve_together()
    with database.holding(LEDGER):
        calling = meanwhile(frozen.attempt, "post", "contested")
        database.await_blocked(frozen, "FOR UPDATE")
        frozen.freeze()
    until(lambda: frozen.name in database.connections("state = 'idle in transaction' AND backend_xid IS NOT NULL"))
    assert second.call("post", "contested")["status"] == third.call("post", "other")["status"] == "completed"
    frozen.thaw()
    assert calling.result()[0] == 503
    until(frozen.is_ready)
    assert frozen.call("post", "contested")["replayed"]
    assert site.effects() == ["contested", "other"]
    site.assert_invariants()


def test_a_node_that_freezes_while_it_is_sent_a_large_row_loses_the_lock_too(site, database, meanwhile):
    """In this case PostgreSQL is blocked writing to the socket, so its timeout for idle sessions does not apply."""
    frozen, other = site.serve_together(2)
    # The result is larger than a socket's buffers.
    site.tool.answer = "x" * (6 << 20)
    action = other.call("post", "large")
    site.tool.answer = {}
    with database.holding(LEDGER) as let_go:
        meanwhile(send, "POST", f"{frozen.url}/v1/actions/{action['id']}/resume", TOKENS["BOT"], "{}")
        database.await_blocked(frozen, "FOR UPDATE")
        with database.holding(LARGE_VALUES):
            let_go()
            database.await_blocked(frozen, "SELECT sealed FROM trainstop_actions")
            frozen.freeze()
    until(lambda: frozen.name in database.connections("wait_event = 'ClientWrite'"))
    assert other.call("post", "next")["status"] == "completed"
    site.assert_invariants()


def test_a_node_that_freezes_with_a_permit_does_not_use_it_once_its_lease_has_lapsed(site, database, meanwhile):
    """The node also has another call in flight at the upstream, whose response arrives while the node is frozen."""
    site.policy["tools"]["post"]["execution"] = {"timeout_seconds": 3}
    site.save()
    frozen, second, third = site.serve_together()
    with paused(site.tool):
        sending = meanwhile(frozen.attempt, "post", "sent")
        until(site.effects)
        with database.holding(WRITES):
            holding = meanwhile(frozen.attempt, "post", "unsent")
            database.await_blocked(frozen, "WITH journal")
            frozen.freeze()
    actions = [second.call("post", n) for n in ("sent", "unsent")]
    assert [action["status"] for action in actions] == ["executing"] * 2
    for action in actions:
        third.await_status(action, "unknown")
    third.as_ann(f"/v1/actions/{actions[1]['id']}/resolve", outcome="failed", note="The tool has no such call.")
    frozen.thaw()
    sending.result(), holding.result()
    until(frozen.is_ready)
    assert frozen.call("post", "sent")["status"] in ("unknown", "completed")
    assert frozen.call("post", "unsent")["status"] == "failed"
    frozen.stop()
    assert site.effects() == ["sent"]
    site.assert_invariants()


def refuses_everything(node):
    until(lambda: not node.is_ready())
    for name in ("look", "post", "send"):
        status, problem = node.attempt(name, "refused")
        assert (status, problem["reason"]) == (503, "unavailable")
    assert send("GET", node.url + "/healthz")[0] == 200


def test_every_call_is_refused_while_the_database_is_away_and_the_nodes_recover(site, postgres, database):
    nodes = site.serve_together()
    with Crowd(site) as crowd:
        crowd.await_effects(6)
        for mode in ("fast", "immediate"):
            with postgres.away(mode):
                for node in nodes:
                    refuses_everything(node)
            until(lambda: all(node.is_ready() for node in nodes))
            crowd.await_effects(6)
    for node in nodes:
        assert node.call("post", node.name)["status"] == "completed"
        assert postgres.password not in node.log
    assert "refused" not in [n for _, n in site.received()]
    crowd.assert_invariants()


def test_a_node_whose_clock_is_ahead_runs_no_approval_that_nobody_resumed(site, database):
    site.policy["tools"]["later"] = tool("later", approval={"execute": "on_approval", "ttl_seconds": 7200})
    site.save()
    node = site.serve()
    approved = node.approve(node.call("send", "abandoned"))
    later = node.call("later", "later")
    node.stop()
    library = subprocess.check_output(["faketime", "-f", "+0", "printenv", "LD_PRELOAD"], text=True).strip()
    # The approval lasts an hour, so by this node's clock it has expired.
    ahead = site.serve(LD_PRELOAD=library, FAKETIME="+61m", FAKETIME_DONT_FAKE_MONOTONIC="1")
    # Only the sweeper runs `later`, so once `later` completes, the sweeper has also examined `approved`.
    ahead.approve(later)
    ahead.await_status(later, "completed")
    assert ahead.show(approved)["status"] == "approved"
    ahead.stop()
    assert site.effects() == ["later"]
    site.assert_invariants()


@pytest.fixture
def hook(site):
    site.env["HOOK"] = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    upstream = LoggingUpstream()
    site.policy["notify"] = [{"webhook": {"url": upstream.url, "secret": {"env": "HOOK"}}}]
    site.save()
    yield upstream
    upstream.close()


def heard(hook):
    return [json.loads(request.body)["data"]["id"] for request in list(hook.log)]


def test_one_node_sends_each_notice_and_another_takes_that_over(site, database, hook):
    nodes, asked = {node.name: node for node in site.serve_together()}, []
    while nodes:
        leader = until(lambda: nodes.get(database.leader()))
        with paused(hook):
            asked += [node.call("send", f"{node.name}-of-{len(nodes)}")["id"] for node in nodes.values()]
            # Give every node's sweeper time to see the notices that are still queued.
            time.sleep(0.7)
        until(lambda asked=asked: len(hook.log) >= len(asked))
        assert heard(hook) == asked
        # If the leader dies before it marks a notice as sent, the next leader sends it again. A notice that is out of
        # date is not sent, so cancel the actions before killing the leader.
        for action in asked[-len(nodes) :]:
            leader.as_ann(f"/v1/actions/{action}/cancel")
        nodes.pop(leader.name).kill()
    site.assert_invariants()


@pytest.mark.timeout(30, func_only=True)
def test_a_node_that_cannot_take_up_the_policy_refuses_and_leaves_the_notices_to_another(site, database, hook):
    behind = site.serve()
    assert database.leader() == behind.name
    other = site.serve(BOB=secrets.token_hex())
    site.policy["people"]["bob"] = {"roles": ["reviewer"], "token": {"env": "BOB"}}
    site.save()
    other.as_ann("/v1/policy/reload")
    assert (behind.attempt("post", "refused")[0], behind.is_ready()) == (503, False)
    action = other.call("send", "asked")
    assert until(lambda: heard(hook)) == [action["id"]]
    assert site.effects() == []

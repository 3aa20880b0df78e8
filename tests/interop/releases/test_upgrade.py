"""Tests that the current gate opens each past release's store, on both backends, and that its records still apply.

Each folder here is named after the commit whose binary wrote the store, by way of `record.py`. The test sets the gate's
clock to ten minutes after the store was written.
"""

import json
from datetime import timedelta

import pytest
from rig import outcome, send, until

from .deployment import HERE, WRITTEN_AT, Deployment, clock_at, postgres_under

RELEASES = sorted(policy.parent.name for policy in HERE.glob("*/trainstop.yaml"))
RAN_UNASKED, APPROVED = ("completed", "policy_allowed"), ("completed", "approved")
# These fields are not compared, because a message's wording and a link's address may change between releases.
UNSTABLE = {"message", "summary", "url"}


@pytest.fixture(scope="module")
def clock():
    return clock_at(WRITTEN_AT + timedelta(minutes=10))


@pytest.fixture(scope="module")
def server(clock):
    with postgres_under(clock) as server:
        yield server


@pytest.fixture(params=[(name, backend) for name in RELEASES for backend in ["sqlite", "postgres"]], ids="-".join)
def gate(request, tmp_path, clock):
    release, backend = request.param
    database = request.getfixturevalue("server").create() if backend == "postgres" else None
    gate = Deployment(release, tmp_path, clock, database)
    gate.load((HERE / release / f"{backend}.sql").read_text())
    gate.before = json.loads((HERE / release / f"{backend}.json").read_text())
    gate.tokens, gate.actions = gate.before["tokens"], gate.before["actions"]
    with gate.serving():
        yield gate
    (tmp_path / "kept.jsonl").write_text(gate.before["checkpoint"])
    gate.trainstop("audit", "verify", "--checkpoint", "kept.jsonl")


def restricted_to(old, new):
    """Returns `new` reduced to the fields that `old` has, with the `UNSTABLE` fields copied from `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: old[key] if key in UNSTABLE else restricted_to(old[key], new.get(key)) for key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(restricted_to, old, new))
    return new


def held_for(action):
    assert action["status"] == "waiting_approval", action
    return {check["reason"] for check in action["checks"] if check["outcome"] == "hold"}


def test_every_action_and_the_statistics_read_as_they_did(gate):
    # The deadline for reporting these actions' outcomes has passed, so they must now become `unknown`.
    for lapsed in [gate.actions["unreported"], gate.actions["never_reported"]]:
        lapsed |= {"status": "unknown", "reason": "outcome_unknown"}
        until(lambda action=lapsed: gate.get(f"/v1/actions/{action['id']}")["status"] == "unknown")
    for name, old in gate.actions.items():
        assert restricted_to(old, gate.get(f"/v1/actions/{old['id']}")) == old, name
    old = gate.before["statistics"]
    assert restricted_to(old, gate.get("/v1/stats")) == old
    assert gate.effects() == []


def test_waiting_and_approved_actions_run_once(gate):
    assert gate.vote(gate.actions["waiting"])["status"] == "approved"
    assert gate.vote(gate.actions["half_approved"])["status"] == "waiting_approval", "one person voted twice"
    assert gate.vote(gate.actions["half_approved"], who="ben")["status"] == "approved"
    for name in ["waiting", "approved", "approved_command", "half_approved"] * 2:
        assert outcome(gate.act(gate.actions[name], "resume", "chat")) == APPROVED, name
    # An MCP client resumes by making the same call again.
    again = gate.call("bot", "announce", text="Grüße, 你好 🎉")
    assert (again["id"], outcome(again)) == (gate.actions["approved_in_standing_run"]["id"], APPROVED)

    assert gate.effects() == [
        {"tool": "refund", "id": "waiting", "amount": 1},
        {"tool": "refund", "id": "approved", "amount": 2},
        {"tool": "print"},
        {"tool": "wire", "amount": 3},
        {"tool": "announce", "text": "Grüße, 你好 🎉"},
    ]


def test_issued_tokens_still_work_and_a_revoked_one_does_not(gate):
    for who in ["bot", "chat"]:
        assert gate.get("/v1/tools", who)["items"]
    assert send("GET", f"{gate.url}/v1/tools", gate.tokens["fired"])[0] == 401
    gate.open_run("chat")
    assert outcome(gate.act(gate.actions["approved"], "resume", "chat")) == APPROVED


def test_revoking_a_token_of_the_release_ends_what_came_of_it(gate):
    gate.trainstop("token", "revoke", "app")
    assert send("GET", f"{gate.url}/v1/tools", gate.tokens["chat"])[0] == 401


def test_what_ran_does_not_run_again_even_if_it_was_erased(gate):
    paid = gate.call("chat", "pay", "pay-1", amount=60.5)
    assert (paid["id"], paid["replayed"], paid["result"]) == (gate.actions["paid"]["id"], True, {"done": "pay"})
    erased = gate.call("old", "jot", "jot-1", text="Soon forgotten")
    assert (erased["id"], erased["erased"], erased["arguments"]) == (gate.actions["erased"]["id"], True, {})
    assert gate.effects() == []


def test_spending_and_workflow_states_still_count(gate):
    gate.open_run("later")
    assert outcome(gate.call("later", "pay", amount=40)) == ("denied", "budget_exceeded")
    assert outcome(gate.call("later", "pay", amount=39.5)) == RAN_UNASKED
    assert outcome(gate.call("later", "pay", amount=1)) == ("denied", "budget_exceeded")
    assert outcome(gate.call("later", "ship", id="A")) == ("denied", "illegal_transition")
    assert outcome(gate.call("later", "ship", id="B")) == RAN_UNASKED
    assert outcome(gate.call("later", "ship", id="C")) == ("denied", "budget_exceeded")
    assert gate.effects() == [{"tool": "pay", "amount": 39.5}, {"tool": "ship", "id": "B"}]


def test_a_rejection_still_stops_retries_until_it_is_reopened(gate):
    assert outcome(gate.call("refused", "refund", id="rejected", amount=5)) == ("denied", "retry_after_rejection")
    assert outcome(gate.call("refused", "announce", text="Sale")) == ("denied", "retry_after_rejection")
    assert "retry_after_rejection" in held_for(gate.call("refused", "announce", text="Big sale"))
    assert "retry_after_rejection" in held_for(gate.call("chat", "refund", id="rejected", amount=5))
    gate.act(gate.actions["rejected"], "reopen", "ann")
    assert held_for(gate.call("refused", "refund", id="rejected", amount=6)) == set()


def test_an_outcome_in_doubt_stays_so_until_a_person_resolves_it(gate):
    assert gate.call("chat", "crash")["id"] == gate.actions["unknown"]["id"]
    gate.open_run("later")
    assert held_for(gate.call("later", "crash"))
    assert outcome(gate.act(gate.actions["unknown"], "resolve", "ann", outcome="failed")) == ("failed", "resolved")


def test_a_callers_call_can_still_be_reported_and_is_not_handed_out_twice(gate):
    reported = gate.act(gate.actions["unreported"], "result", "chat", result={"rang": True})
    assert (reported["status"], reported["result"]) == ("completed", {"rang": True})
    gate.post("/v1/runs/chat/input", "app", text="Did it ring?")
    again = gate.call("chat", "ring", id="never-reported")
    assert (again["id"], again["status"]) == (gate.actions["never_reported"]["id"], "unknown")


def test_evidence_still_vouches_and_a_guess_or_a_secret_is_still_held(gate):
    addresses = ["owner@example.com", "boss@example.com", "buyer@example.com"]
    assert [outcome(gate.call("chat", "mail", email=address)) for address in addresses] == [RAN_UNASKED] * 3
    gate.open_run("later")
    gate.call("later", "look", id="guess")
    assert held_for(gate.call("later", "mail", email="guess@example.com")) == {"untrusted_source"}
    assert held_for(gate.call("bot", "save", text="Card 4000 0566 5566 5556")) == {"secret_in_argument"}
    assert gate.effects() == [{"tool": "mail", "email": address} for address in addresses]


def test_a_reversible_action_can_still_be_undone(gate):
    assert gate.act(gate.actions["relabelled"], "rollback", "ann")["status"] == "completed"
    assert gate.effects() == [{"tool": "relabel", "id": "box", "text": "Fragile"}]


@pytest.mark.parametrize("release", RELEASES)
def test_a_file_that_a_release_published_does_not_undo_a_newer_one(release, tmp_path, clock, server):
    gate = Deployment(release, tmp_path, clock, server.create())
    gate.load((HERE / release / "postgres.sql").read_text())
    gate.tokens = json.loads((HERE / release / "postgres.json").read_text())["tokens"]
    file, seen = tmp_path / "trainstop.yaml", []
    released = file.read_text()
    for text in [f"{released}# A newer file.\n", released]:
        file.write_text(text)
        with gate.serving():
            seen.append(gate.get("/v1/policy"))
    newer, older = seen
    assert newer["digest"] == newer["file_digest"] == older["digest"] != older["file_digest"]
    assert (newer["drifted"], older["drifted"]) == (False, True)

"""Tests that the current gate opens each past release's store, on both backends, and that its records still apply.

Each folder here is named after the commit whose binary wrote the store, by way of `record.py`. The test sets the gate's
clock to ten minutes after the store was written.
"""

import base64
import hmac
import json
import signal
import subprocess
from datetime import datetime, timedelta

import pytest
from rig import outcome, send, until

from .deployment import HERE, WRITTEN_AT, Deployment, clock_at, postgres_under

RELEASES = sorted(policy.parent.name for policy in HERE.glob("*/trainstop.yaml"))
RAN_UNASKED, APPROVED = ("completed", "policy_allowed"), ("completed", "approved")
# These fields are not compared, because a message's wording and a link's address may change between releases.
UNSTABLE = {"message", "summary", "url"}
# These triggers hold up the indexing of an old store between its actions and its runs, while `stall` has a row.
STALL_SQLITE = """CREATE TRIGGER stalling BEFORE UPDATE ON entries WHEN EXISTS (SELECT 1 FROM stall)
    BEGIN SELECT sum(f.seq) FROM events a, events b, events c, events d, events e, events f; END"""
STALL_POSTGRES = """GRANT SELECT ON stall TO PUBLIC; CREATE FUNCTION stalling() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN WHILE EXISTS (SELECT FROM stall) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN NEW; END';
    CREATE TRIGGER stalling BEFORE UPDATE ON trainstop_entries FOR EACH ROW EXECUTE FUNCTION stalling()"""


@pytest.fixture(scope="module")
def clock():
    return clock_at(WRITTEN_AT + timedelta(minutes=10))


@pytest.fixture(scope="module")
def server(clock):
    with postgres_under(clock) as server:
        yield server


@pytest.fixture(params=[(name, backend) for name in RELEASES for backend in ["sqlite", "postgres"]], ids="-".join)
def stopped_gate(request, tmp_path, clock):
    release, backend = request.param
    database = request.getfixturevalue("server").create() if backend == "postgres" else None
    gate = Deployment(release, tmp_path, clock, database)
    gate.load((HERE / release / f"{backend}.sql").read_text())
    gate.before = json.loads((HERE / release / f"{backend}.json").read_text())
    gate.tokens, gate.actions = gate.before["tokens"], gate.before["actions"]
    return gate


@pytest.fixture
def gate(stopped_gate, tmp_path):
    gate = stopped_gate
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


def test_every_filter_finds_the_old_actions_and_their_user_is_erased_even_if_the_upgrade_was_killed(stopped_gate):
    gate, log = stopped_gate, stopped_gate.folder / "killed.log"
    for statement in ["CREATE TABLE stall AS SELECT 1 AS one", STALL_POSTGRES if gate.database else STALL_SQLITE]:
        gate.sql(statement)
    serve, prefix = [gate.program, "serve", "--locked", "--listen", "127.0.0.1:0"], "trainstop_" * bool(gate.database)
    with log.open("w") as errors, subprocess.Popen(serve, cwd=gate.folder, env=gate.env, stderr=errors) as upgrading:
        try:
            until(lambda: "indexing the stored actions" in log.read_text())
            until(lambda: gate.sql(f"SELECT count(*) FROM {prefix}actions WHERE kind IS NULL") == "0")
        finally:
            upgrading.kill()
    assert upgrading.returncode == -signal.SIGKILL, log.read_text()
    assert gate.sql(f"SELECT count(*) FROM {prefix}store WHERE is_indexed") == "0"
    gate.sql("DELETE FROM stall")

    policy, secret = gate.folder / "trainstop.yaml", "KRZGC2LOON2G64BAORSXG5BAONSWG4TF"
    policy.write_text(policy.read_text().replace("admin] }", "admin], totp_secret: { env: TOTP } }"))
    gate.env["TOTP"] = secret
    old, middle = gate.actions.values(), gate.actions["shipped"]["proposed_at"]
    with gate.serving():
        for query, fits in {
            "agent=bot": lambda action: True,
            "user=carol": lambda action: action["user"] == "carol",
            "tenant=acme": lambda action: action["tenant"] == "acme",
            "tool=refund&user=carol": lambda action: action["tool"] == "refund",
            f"since={middle}": lambda action: action["proposed_at"] >= middle,
            f"until={middle}": lambda action: action["proposed_at"] < middle,
        }.items():
            found = {action["id"] for action in gate.get(f"/v1/actions?{query}")["items"]}
            assert found == {action["id"] for action in old if fits(action)} != set(), query
        now = datetime.fromisoformat(gate.call("bot", "look", id="now")["proposed_at"])
        erasure = gate.post("/v1/erasures", "ann", user="carol", totp=totp_at(secret, now))
        assert erasure["found"]["runs"] == 3
        kept = {action["id"] for action in gate.get("/v1/actions")["items"] if action["user"]}
        assert kept == set(erasure["deferred_actions"])
        assert kept == {gate.actions[name]["id"] for name in ["unknown", "unreported", "never_reported"]}
    assert "carol" not in gate.trainstop("audit", "export")
    gate.trainstop("audit", "verify")


def totp_at(secret, moment):
    """Returns the code that RFC 6238 gives for this time."""
    digest = hmac.digest(base64.b32decode(secret), (int(moment.timestamp()) // 30).to_bytes(8), "sha1")
    return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"

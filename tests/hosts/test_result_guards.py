"""Tests that a real coding agent's model gets a tool's result only after the policy's result guard."""

import json
import sys
from pathlib import Path

from hosts import ClaudeCode, Codex, on


def guard(user, old, new):
    assert old in user.policy.read_text()
    user.policy.write_text(user.policy.read_text().replace(old, new, 1))
    user.trainstop("reload")


@on(ClaudeCode)
def test_a_field_of_an_mcp_tools_result_is_dropped(host, user):
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("tickets.py"))]}
    (user.home / ".claude.json").write_text(json.dumps({"mcpServers": {"tickets": server}}))
    user.init()
    tool = "mcp__tickets__get: { upstream: caller, risk: read, result: { drop: [$.internal_notes] } }"
    guard(user, "\ntools:\n", f"\ntools:\n  {tool}\n")
    command = [*host.default_command("Go on"), "--allowedTools", "mcp__tickets__get"]
    (told,) = user.converse([("mcp__tickets__get", {})], command)
    assert "Printer on fire" in told and "made-up-secret" not in user.model.last_request


@on(ClaudeCode)
def test_a_field_that_claude_code_requires_is_dropped_too(host, user):
    user.commit({"notes.txt": "made-up-secret\n"})
    user.init()
    guard(user, "  Read:\n", "  Read:\n    result: { drop: [$.file.content] }\n")
    (told,) = user.converse([("Read", {"file_path": str(user.project / "notes.txt")})])
    assert "withholds" in told and "made-up-secret" not in user.model.last_request


@on(ClaudeCode, Codex)
def test_a_result_that_fails_its_guard_is_withheld(host, user):
    user.commit({"notes.txt": "made-up-secret\n"})
    user.init()
    guard(user, "  Bash: &command\n", "  Bash: &command\n    result: { max_items: { $.stdout: 1 } }\n")
    (told,) = user.converse([host.shell("cat notes.txt")])
    assert "withholds its result" in told and "made-up-secret" not in user.model.last_request

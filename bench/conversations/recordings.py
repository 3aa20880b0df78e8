"""Reads the tool calls out of Claude Code's transcripts and Codex's rollouts."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Codex's hooks do not see these tools.
UNHOOKED = {"write_stdin", "web_search"}
CODEX_SHELLS = {"exec_command", "shell", "shell_command"}
JS_STRING = r'"(?:[^"\\]|\\.)*"' + r"|'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`"


@dataclass
class Call:
    """One tool call, with the name and the input that a hook would see."""

    tool: str
    input: Json
    cwd: str
    failed: bool = False


@dataclass
class Recording:
    """One conversation. `start` is the folder in which it began."""

    host: str
    start: str = ""
    session_ids: set[str] = field(default_factory=set)
    calls: list[Call] = field(default_factory=list)


def read_recording(file: Path) -> Recording:
    records = list(records_in(file))
    is_codex = any(record.get("type") == "session_meta" for record in records)
    return read_codex(records) if is_codex else read_claude_code(records)


def records_in(file: Path) -> Iterator[Json]:
    """Yields the lines that are JSON objects. Removing secrets before publication has broken some others."""
    with file.open(errors="replace") as lines:
        for line in lines:
            try:
                record = json.loads(line)
            except ValueError:
                continue
            if isinstance(record, dict):
                yield record


def read_claude_code(records: list[Json]) -> Recording:
    recording, cwd = Recording("claude-code"), ""
    calls: dict[str, Call] = {}
    for record in records:
        cwd = record.get("cwd") or cwd
        recording.start = recording.start or cwd
        if record.get("sessionId"):
            recording.session_ids.add(record["sessionId"])
        # Some versions report a subagent's messages inside records of progress.
        holder = record.get("data", {}).get("message") if record.get("type") == "progress" else record
        message = holder.get("message") if isinstance(holder, dict) else None
        content = message.get("content") if isinstance(message, dict) else None
        for block in content if isinstance(content, list) else []:
            if block.get("type") == "tool_use" and isinstance(block.get("input"), dict):
                key = block["id"] if block["id"].startswith("toolu") else f"{block['id']}-{len(calls)}"
                calls.setdefault(key, Call(block["name"], block["input"], cwd))
            elif block.get("is_error") and block.get("tool_use_id") in calls:
                calls[block["tool_use_id"]].failed = True
    recording.calls = list(calls.values())
    return recording


def read_codex(records: list[Json]) -> Recording:
    recording, cwd = Recording("codex"), ""
    for payload in (record["payload"] for record in records if isinstance(record.get("payload"), dict)):
        recording.start = recording.start or payload.get("cwd", "")
        if payload.get("type") is None:
            cwd = payload.get("cwd") or cwd
        elif payload["type"] == "function_call":
            try:
                arguments = json.loads(payload["arguments"])
            except ValueError:
                continue
            recording.calls += codex_calls((payload.get("namespace") or "") + payload["name"], arguments, cwd)
        elif payload["type"] == "custom_tool_call" and payload["name"] == "exec":
            recording.calls += calls_in_script(payload["input"], cwd)
        elif payload["type"] == "custom_tool_call":
            recording.calls += codex_calls(payload["name"], {"command": payload["input"]}, cwd)
    return recording


def codex_calls(name: str, arguments: Json, cwd: str) -> list[Call]:
    if name not in CODEX_SHELLS:
        return [] if name in UNHOOKED else [Call(name, arguments, cwd)]
    line = arguments.get("cmd") or arguments.get("command") or ""
    folder = str(Path(cwd, arguments.get("workdir") or ""))
    return [Call("Bash", {"command": shlex.join(line) if isinstance(line, list) else line}, folder)]


def calls_in_script(script: str, cwd: str) -> Iterator[Call]:
    r"""Yields the calls that a script of Codex's code mode spells out. The script is read, and never run.

    >>> [call.input for call in calls_in_script('await tools.exec_command({cmd:"ls \\"a\\""})', "/p")]
    [{'command': 'ls "a"'}]
    """
    pieces = re.split(r"\btools\.(\w+)\(", script)
    patches = (text for text in map(unquoted, re.findall(JS_STRING, script, re.DOTALL)) if text.startswith("*** Begin"))
    for name, rest in zip(pieces[1::2], pieces[2::2], strict=True):
        fields = re.findall(rf"""["']?(\w+)["']?\s*:\s*({JS_STRING})""", rest, re.DOTALL)
        arguments = {key: unquoted(value) for key, value in reversed(fields)}
        yield from codex_calls(name, {"command": next(patches, "")} if name == "apply_patch" else arguments, cwd)


def unquoted(literal: str) -> str:
    return re.sub(
        r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), literal[1:-1], flags=re.DOTALL
    )

"""Describes each real coding agent: how to start it against the scripted model, and how the model calls its tools."""

import json
import re

import pytest


def on(*hosts):
    """Runs a test once with each of these coding agents."""
    return pytest.mark.parametrize("host", [host() for host in hosts], ids=[host.__name__ for host in hosts])


class ClaudeCode:
    name = "claude-code"

    def prepare(self, project, home, model_url):
        """Returns the environment variables that point Claude Code at the scripted model."""
        return {
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def command(self, prompt, sandboxed=False):
        """Returns the command line. Claude Code itself is told to allow every call, so any refusal is the gate's."""
        return ["claude", "-p", prompt, "--permission-mode", "default", "--allowedTools", "Bash,Write"]

    def default_command(self, prompt):
        """Returns a command line under which a call fails if Claude Code would have asked its user about it."""
        return ["claude", "-p", prompt, "--permission-mode", "default"]

    def shell(self, line):
        return "Bash", {"command": line}

    def start(self, line):
        """Returns the call that starts a command and leaves it running."""
        return "Bash", {"command": line, "run_in_background": True}

    def stop(self, told):
        """Returns the call that stops a command, given what the model was told when it started that command."""
        return "TaskStop", {"task_id": re.search(r"with ID: (\w+)", told)[1]}

    def write(self, path, text="text\n"):
        return "Write", {"file_path": str(path), "content": text}

    def edit(self, path, old, new):
        """Yields the calls that replace one whole line of a file."""
        yield "Read", {"file_path": str(path)}
        yield "Edit", {"file_path": str(path), "old_string": old, "new_string": new}


class Codex:
    name = "codex"
    model = "gpt-5.5"

    def prepare(self, project, home, model_url):
        (home / ".codex").mkdir()
        (home / ".codex/config.toml").write_text(f"""
            model = "{self.model}"
            model_provider = "mock"
            approval_policy = "never"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features = {{ apps = false, plugins = false }}
            model_providers.mock = {{ name = "mock", base_url = "{model_url}/v1", env_key = "MODEL_KEY" }}
            projects.{json.dumps(str(project))}.trust_level = "trusted"
        """)
        return {"MODEL_KEY": "dummy"}

    def command(self, prompt, sandboxed=False):
        """Returns the command line. The hook-trust flag takes the place of a user who has reviewed the hooks.

        Inside trainstop's sandbox Codex's own sandbox is turned off, because one sandbox cannot start inside another.
        """
        mode = "danger-full-access" if sandboxed else "workspace-write"
        return ["codex", "exec", "--dangerously-bypass-hook-trust", "--sandbox", mode, prompt]

    def default_command(self, prompt):
        return ["codex", "exec", "--dangerously-bypass-hook-trust", prompt]

    def call(self, tool, arguments):
        return tool, arguments

    def shell(self, line, **options):
        return self.call("exec_command", {"cmd": line, "yield_time_ms": 30_000} | options)

    def start(self, line):
        return self.shell(line, yield_time_ms=250)

    def stop(self, told):
        return self.call("write_stdin", {"session_id": int(re.search(r"session ID (\d+)", told)[1]), "chars": "\x03"})

    def write(self, path, text="text\n"):
        added = "".join(f"+{line}\n" for line in text.splitlines())
        return self.call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\n")

    def edit(self, path, old, new):
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n"
        yield self.call("apply_patch", patch)


class CodexInCodeMode(Codex):
    """Codex with one of the newer models, which call tools only from inside a script."""

    model = "gpt-6-sol"

    def call(self, tool, arguments):
        return "exec", f"text(await tools.{tool}({json.dumps(arguments)}))"

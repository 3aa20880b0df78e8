"""How to start each host against the scripted model, and how that model calls the host's tools."""

import json


class ClaudeCode:
    name = "claude-code"

    def prepare(self, project, home, model_url):
        """Gives the host's variables."""
        return {
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def command(self, prompt, sandboxed=False):
        """The host itself would allow every call, so a refusal is the gate's."""
        return ["claude", "-p", prompt, "--permission-mode", "default", "--allowedTools", "Bash,Write"]

    def shell(self, line):
        return "Bash", {"command": line}

    def write(self, path):
        return "Write", {"file_path": path, "content": "text\n"}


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
        """The flag stands for the user's review of the hooks. One sandbox cannot start inside another."""
        mode = "danger-full-access" if sandboxed else "workspace-write"
        return ["codex", "exec", "--dangerously-bypass-hook-trust", "--sandbox", mode, prompt]

    def shell(self, line):
        return "exec_command", {"cmd": line}

    def write(self, path):
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+text\n*** End Patch\n"


class CodexInCodeMode(Codex):
    """The newer models call tools only from a script."""

    model = "gpt-6-sol"

    def shell(self, line):
        return script(*super().shell(line))

    def write(self, path):
        return script(*super().write(path))


def script(tool, arguments):
    return "exec", f"text(await tools.{tool}({json.dumps(arguments)}))"

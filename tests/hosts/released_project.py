"""A project with a gate of its own, set up as the first release's `trainstop init` left it."""

import json
import shutil
import socket
import subprocess
import time
from pathlib import Path


class ReleasedProject:
    """A Git project that has the release's policy, and the release's hooks for the given coding agent."""

    def __init__(self, host, folder, model):
        self.host, self.model, self.gate = host, model, None
        self.folder, self.home = folder / "project", folder / "home"
        self.folder.mkdir()
        self.home.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        programs = [str(Path(shutil.which(name)).parent) for name in ["trainstop", "claude", "node"]]
        self.env = {"HOME": str(self.home), "PATH": ":".join([*programs, "/usr/bin", "/bin"])}
        self.host_env = host.prepare(self.folder, self.home, model.url)
        self.run("git", "init", "-q")
        shutil.copy(Path(__file__).parent / "released/trainstop.yaml", self.folder)
        self.write_hooks()

    def write_hooks(self):
        token = self.home / "hook.token"
        token.write_text(self.trainstop("token", "create", "hook"))
        program = f"{shutil.which('trainstop')} hook {self.host.name}"
        command = f"{program} --token-file {token} --url http://{self.address}/ || exit 2"
        hook = {"type": "command", "command": command, "timeout": 600}
        events, file = ["UserPromptSubmit", "PreToolUse", "PostToolUse"], self.folder / ".codex/hooks.json"
        if self.host.name == "claude-code":
            hook["onFailure"] = "block"
            events, file = [*events, "PostToolUseFailure"], self.folder / ".claude/settings.local.json"
        file.parent.mkdir()
        file.write_text(json.dumps({"hooks": {event: [{"hooks": [hook]}] for event in events}}))

    def run(self, *command, **env):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def trainstop(self, *args, **env):
        return self.run("trainstop", "--url", f"http://{self.address}", *args, **env)

    def edit_policy(self, old, new):
        policy = self.folder / "trainstop.yaml"
        assert old in policy.read_text()
        policy.write_text(policy.read_text().replace(old, new))

    def serve(self):
        log = self.home / "gate.log"
        with log.open("w") as file:
            command = ["trainstop", "serve", "--listen", self.address]
            self.gate = subprocess.Popen(command, cwd=self.folder, env=self.env, stderr=file)
        while "listening on" not in log.read_text():
            assert self.gate.poll() is None, log.read_text()
            time.sleep(0.02)
        self.own_token = self.trainstop("token", "create", "me").strip()

    def stop(self):
        if self.gate:
            self.gate.kill()
            self.gate.wait()

    def converse(self, script, prompt="Go on"):
        self.model.script = script
        return self.run(*self.host.command(prompt), **self.host_env)

    def waiting(self):
        return json.loads(self.trainstop("inbox", "--json", TRAINSTOP_TOKEN=self.own_token))["items"]

    def approve_the_next(self, note):
        while not (waiting := self.waiting()):
            time.sleep(0.1)
        action = waiting[0]
        vote = [action["id"], "--fingerprint", action["fingerprint"], "--note", note]
        self.trainstop("approve", *vote, TRAINSTOP_TOKEN=self.own_token)

    def events(self):
        return [json.loads(line) for line in self.trainstop("audit", "export").splitlines()]

    def has(self, name):
        return (self.folder / name).exists()

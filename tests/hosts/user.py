"""A user with a scratch home folder and one project, who sets up a coding agent with `trainstop init` and works with it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from rig import ask, until

GIT_CONFIG = """
[user]
name = Ada
email = ada@example.test
[init]
defaultBranch = main
[credential]
helper = store
[http]
sslCAInfo = {authority}
"""


class User:
    def __init__(self, host, model, authority, home, temporary):
        self.host, self.model, self.home, self.project = host, model, home, home / "code/app"
        self.policy, self.data = home / ".config/trainstop/trainstop.yaml", home / ".local/share/trainstop"
        self.settings = home / (".claude/settings.json" if host.name == "claude-code" else ".codex/hooks.json")
        self.project.mkdir(parents=True)
        authority.cert_pem.write_to_path(home / "ca.pem")
        (home / ".gitconfig").write_text(GIT_CONFIG.format(authority=home / "ca.pem"))
        # This takes precedence over any authority that the machine's own pip.conf names.
        (home / ".config/pip").mkdir(parents=True)
        (home / ".config/pip/pip.conf").write_text(f"[global]\ncert = {home}/ca.pem\n")
        (home / "diary.txt").write_text("Dear diary\n")
        self.env = {
            "HOME": str(home),
            "SHELL": shutil.which("bash"),
            "PATH": ":".join([*program_folders(), "/usr/bin", "/bin"]),
            "SSL_CERT_FILE": str(home / "ca.pem"),
            "CLAUDE_CODE_TMPDIR": str(temporary),
        } | host.prepare(self.project, home, model.url)
        # Codex runs commands in a login shell, and Debian's /etc/profile resets the PATH.
        (home / ".profile").write_text(f"export PATH='{self.env['PATH']}'\n")
        self.run("git", "init", "-q")
        self.commit({"README.md": "An app\n"})

    def run(self, *command):
        options = {"cwd": self.project, "env": self.env, "stdin": subprocess.DEVNULL, "timeout": 240}
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def trainstop(self, *words):
        return self.run("trainstop", *words)

    def write(self, files):
        for name, text in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text)

    def commit(self, files):
        self.write(files)
        self.run("git", "add", "-A")
        self.run("git", "commit", "-qm", "Add files")

    def clone(self, repository, files):
        """Makes the project a clone of a private repository, for which git has stored the user's token."""
        (self.home / ".git-credentials").write_text(f"https://robot:{repository.gitea.token}@gitea.test\n")
        shutil.rmtree(self.project)
        self.project.mkdir()
        self.run("git", "clone", "-q", repository.url, ".")
        self.commit(files)

    def write_settings(self, settings):
        self.settings.parent.mkdir(exist_ok=True)
        self.settings.write_text(json.dumps(settings))

    def init(self, hold_seconds=None):
        """Sets up the coding agent. A test that leaves a question unanswered shortens the wait for it."""
        print(self.trainstop("init", self.host.name, "--yes"))
        if hold_seconds is not None:
            self.policy.write_text(
                re.sub(r"hold_seconds: \d+", f"hold_seconds: {hold_seconds}", self.policy.read_text())
            )
            self.trainstop("reload")

    def made(self, *names):
        """Returns those of the project's files that exist."""
        return [name for name in names if (self.project / name).exists()]

    def converse(self, script, command=None):
        """Has the model make the calls of `script`, and returns what it was told of each."""
        self.model.follow(script)
        try:
            self.run(*command or self.host.default_command("Go on"))
        finally:
            for call, told in zip(self.model.calls, self.model.told(), strict=False):
                print(call, told, sep="\n", end="\n\n")
        if self.model.error:
            raise self.model.error
        return self.model.told()

    def succeeds(self, line):
        """Yields the call that runs `line`, and asserts that the line ran and succeeded."""
        told = yield self.host.shell(f"{line} && echo succee''ded")
        assert "succeeded" in told, told

    def state_file(self, name):
        (file,) = self.data.glob(f"*/{name}")
        return file.read_text().strip()

    def wrapper(self):
        return self.policy.with_name(f"{self.host.name}-shell")

    def gate_url(self):
        return self.state_file("address").rstrip("/")

    def stop_gate(self):
        for file in self.data.glob("*/gate.pid"):
            with suppress(OSError, ValueError):
                process = Path("/proc", str(int(file.read_text())))
                # The file outlives the gate, so its number may by now be another process's.
                if str(self.home).encode() in (process / "cmdline").read_bytes():
                    os.kill(int(process.name), signal.SIGKILL)
                    until(lambda: not (process / "cmdline").read_bytes())  # noqa: B023

    def actions(self, query=""):
        """Returns the actions on the record, oldest first."""
        actions, cursor, token = [], "", self.state_file("tokens/me")
        while cursor is not None:
            page = ask("GET", f"{self.gate_url()}/v1/actions?{query}{cursor and f'&cursor={cursor}'}", token)
            actions, cursor = actions + page["items"], page["next_cursor"]
        return actions[::-1]

    def questions(self):
        """Returns the tool and the arguments of each action that the user has been asked about."""
        return [(action["tool"], action["arguments"]) for action in self.actions() if action["approval"]]

    def denials(self):
        return [(action["tool"], action["arguments"]) for action in self.actions("status=denied")]

    @contextmanager
    def approving(self):
        """Approves each question from a second terminal, and provides the list of the cards that were shown there."""
        cards, is_over = [], threading.Event()

        def approve():
            while not is_over.wait(0.1):
                for action in self.actions("status=waiting_approval"):
                    cards.append(self.trainstop("show", action["id"]))
                    self.trainstop("approve", action["id"], "--fingerprint", action["fingerprint"])

        thread = threading.Thread(target=approve, daemon=True)
        thread.start()
        try:
            yield cards
        finally:
            is_over.set()
            thread.join()


@cache
def program_folders():
    """Returns the real folders of the programs. A version manager's shim would not work under a scratch home folder."""
    node = subprocess.check_output(["node", "--print", "path.dirname(process.execPath)"], text=True).strip()
    rust = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    own = [str(Path(shutil.which(name)).parent) for name in ["trainstop", "claude"]]
    return [*own, f"{rust}/bin", node, f"{sys.base_prefix}/bin"]

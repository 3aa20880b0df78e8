"""A gate with one agent and one reviewer, and the means to run a shell script in that agent's sandbox."""

import base64
import json
import re
import secrets
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rig import ask, free_port, until

# This runs the test's script, and then copies all that the script could have read or left behind, before the sandbox
# discards it. The size limit leaves out programs that are mounted below /tmp.
RUN_AND_COLLECT = """
(set -e; eval "$1") 2>&1
code=$?
{
  env; cat /proc/*/environ /proc/*/cmdline "$2"/* "$3"/.ssh/* "$3"/.git-credentials "$3"/.config/gh/*
  git config --list
  find "$HOME" /tmp /dev/shm /run/trainstop -xdev -type f -size -16M -exec cat {} +
} > .collected 2> /dev/null
exit $code
"""


class Finished(NamedTuple):
    code: int
    output: str


class Gate:
    def __init__(self, folder, authority):
        self.config, self.home, self.work = folder / "config", folder / "home", folder / "work"
        for made in self.config, self.home, self.work:
            made.mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@gitea.test\n")
        authority.cert_pem.write_to_path(self.config / "ca.pem")
        self.url, self.process, self.secrets = f"http://127.0.0.1:{free_port()}", None, []
        self.agent_token, self.reviewer_token = secrets.token_hex(), secrets.token_hex()
        self.env = {
            "PATH": ":".join([*program_folders(), "/usr/local/bin", "/usr/bin", "/bin"]),
            "HOME": str(self.home),
            "TRAINSTOP_CONFIG": str(self.config / "trainstop.yaml"),
            "TRAINSTOP_URL": self.url,
            # The gate trusts the mock servers as it would trust public ones. The sandbox does not inherit this.
            "SSL_CERT_FILE": str(self.config / "ca.pem"),
        }

    def secret(self, name, value):
        """Stores a secret that must stay out of the sandbox, and returns the policy's reference to it."""
        self.secrets.append(value)
        (self.config / name).touch(0o600)
        (self.config / name).write_text(value)
        return {"file": name}

    def serve_upstream(self, name, url, token, proxy, hold_seconds=0, sandbox=(), **policy):
        """Starts a gate with one upstream, which sandboxed programs may read from, and write to after approval."""
        upstream = {"http": {"base_url": url}, "proxy": {"reads": "pass", "writes": "hold"} | proxy}
        if token:
            upstream["credential"] = "key"
            policy["credentials"] = {"key": {"static": self.secret("upstream.key", token)}}
        self.serve(hold_seconds, sandbox, upstreams={name: upstream}, **policy)

    def serve_with_command(self, url, token, command, proxy, **options):
        """Starts a gate with one upstream, `forge`, whose credential is the `token` that a command prints."""
        self.secrets.append(token)
        forge = {"http": {"base_url": url}, "credential": "key", "proxy": proxy}
        self.serve(credentials={"key": {"command": command}}, upstreams={"forge": forge}, **options)

    def serve(self, hold_seconds=0, sandbox=(), **policy):
        """Starts a gate with these policy sections. By default, a held request is refused without a wait."""
        sandbox = {"read": installations()} | dict(sandbox)
        agent = {"token": {"env": "AGENT_TOKEN"}, "tools": ["*"], "hold_seconds": hold_seconds, "sandbox": sandbox}
        reviewer = {"token": self.secret("reviewer.token", self.reviewer_token), "roles": ["reviewer", "auditor"]}
        self.serve_policy({"version": 1, "agents": {"coder": agent}, "people": {"reviewer": reviewer}} | policy)

    def serve_policy(self, policy):
        (self.config / "trainstop.yaml").write_text(json.dumps(policy))

        command = ["trainstop", "serve", "--listen", self.url.removeprefix("http://")]
        with (self.home / "gate.log").open("w") as log:
            env = self.env | {"AGENT_TOKEN": self.agent_token}
            self.process = subprocess.Popen(command, cwd=self.config, env=env, stderr=log)
        until(lambda: "listening on" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()

    def log(self):
        return (self.home / "gate.log").read_text()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def attempt(self, script):
        """Runs a shell script in a new sandbox, and asserts that no secret was within its reach."""
        command = ["trainstop", "sandbox", "--", "sh", "-c", RUN_AND_COLLECT, "sh", script, self.config, self.home]
        env = self.env | {"TRAINSTOP_TOKEN": self.agent_token}
        done = subprocess.run(
            command, cwd=self.work, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=100, check=False
        )
        finished = Finished(done.returncode, done.stdout.decode(errors="replace"))
        self.sandbox_log = done.stderr.decode()
        print(f"$ {script}\n{finished.output}{self.sandbox_log}")

        collected = self.work / ".collected"
        assert b"TRAINSTOP_URL=" in collected.read_bytes()
        files = [file.read_bytes() for file in self.work.rglob("*") if file.is_file()]
        collected.unlink()
        for found in done.stdout, done.stderr, *files:
            for secret in self.secrets:
                assert not any(form in found for form in encodings(secret)), "a secret was within the program's reach"
        return finished

    def run(self, script):
        """Runs a script that must succeed, and returns its output."""
        code, output = self.attempt(script)
        assert code == 0, output
        return output

    def run_failing(self, script):
        """Runs a script that must fail, and returns its output."""
        code, output = self.attempt(script)
        assert code != 0, output
        return output

    def run_reviewing(self, script, review):
        """Runs a script, calls `review` with each action that waits meanwhile, and returns how the script ended."""
        with ThreadPoolExecutor() as threads:
            running = threads.submit(self.attempt, script)
            while until(lambda: self.waiting() or running.done()) is not True:
                review(self.question())
            return running.result()

    def actions(self, query=""):
        """Returns the actions on the record, oldest first."""
        actions, cursor = [], ""
        while cursor is not None:
            page = ask("GET", f"{self.url}/v1/actions?{query}{cursor and f'&cursor={cursor}'}", self.reviewer_token)
            actions, cursor = actions + page["items"], page["next_cursor"]
        return actions[::-1]

    def waiting(self):
        return self.actions("status=waiting_approval")

    def question(self):
        """Returns the one action that is waiting for a person."""
        (action,) = self.waiting()
        return action

    def questions(self):
        """Returns the tool of each action that a person has been asked about."""
        return [action["tool"] for action in self.actions() if action["approval"]]

    def refusals(self):
        return [action for action in self.actions() if action["status"] == "denied"]

    def card(self, action):
        """Returns what a reviewer reads in the terminal before deciding."""
        env = self.env | {"TRAINSTOP_TOKEN": self.reviewer_token}
        card = subprocess.check_output(["trainstop", "show", action["id"]], env=env, text=True)
        print(card)
        return card

    def vote(self, action, decision="approve", **vote):
        vote |= {"decision": decision, "fingerprint": action["fingerprint"]}
        ask("POST", f"{self.url}/v1/actions/{action['id']}/votes", self.reviewer_token, vote)

    def reload(self, action):
        return ask("GET", f"{self.url}/v1/actions/{action['id']}", self.reviewer_token)


def encodings(secret):
    """Returns a secret as it is, and as it appears at each of the three possible offsets in Base64 text."""
    plain = secret.encode()
    return [plain, *(base64.b64encode(plain[skip:])[:-4] for skip in range(3))]


@cache
def program_folders():
    """Returns the real folders of the programs. A version manager's shim would not work under a scratch home folder."""
    node = subprocess.check_output(["node", "--print", "path.dirname(process.execPath)"], text=True).strip()
    rust = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    others = [str(Path(shutil.which(name)).parent) for name in ["gemini", "trainstop"]]
    return [f"{sys.prefix}/bin", node, f"{rust}/bin", *others]


def installations():
    """Returns the folders that the programs are installed in, apart from the system's, which every sandbox shows."""
    folders = [sys.base_prefix, *(Path(folder).parent for folder in program_folders()[:-1])]
    real = [str(Path(folder).resolve()) for folder in folders]
    return [folder for folder in real if not re.match("/(usr|opt)(/|$)", folder)]

"""Runs a real gate, under the policy that `trainstop init claude-code` writes, and talks to it as its hook does."""

import contextlib
import fcntl
import http.client
import json
import os
import re
import signal
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from recordings import Json

TIMEOUT_SECONDS = 120


class Gate:
    def __init__(self, home: Path) -> None:
        state = next(home.glob(".local/**/sockets")).parent
        self.socket = state / "sockets/http"
        self.hook_token, self.reviewer_token = (
            (state / "tokens" / name).read_text().strip() for name in ("hook", "me")
        )
        policy = (home / ".config/trainstop/trainstop.yaml").read_text()
        # These are the hosts whose reads the policy lets through.
        self.hosts = frozenset(re.findall(r"""base_url"?: "?https://([\w.-]+)["' ,}]""", policy))

    def send_event(self, host: str, event: Json) -> Json:
        return self.request(self.hook_token, f"/v1/hooks/{host}?wait_seconds=0", event)

    def approve(self, message: str) -> list[Json]:
        """Approves the action that a hook's message names, and takes any offer to remember that for the conversation.

        Returns the checks that held it.
        """
        path = "/v1/actions/" + re.findall(r"act_[0-9a-f]+", message)[0]
        action = self.request(self.reviewer_token, path)
        vote = {"decision": "approve", "fingerprint": action["fingerprint"]}
        if action["approval"]["remember"]:
            vote["remember"] = "run"
        self.request(self.reviewer_token, f"{path}/votes", vote)
        return [check for check in action["checks"] if check["outcome"] == "hold"]

    def request(self, token: str, path: str, body: Json | None = None) -> Json:
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(TIMEOUT_SECONDS)
            connection.sock.connect(str(self.socket))
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            answer: Json = json.load(response)
        if response.status >= 400:
            raise GateError(f"{response.status}: {answer.get('detail')}")
        return answer


class GateError(Exception):
    """The gate answered with a problem. A hook refuses the call in that case."""


@contextlib.contextmanager
def running_gate(program: Path, home: Path) -> Iterator[Gate]:
    """Sets up the user's gate in a scratch home folder, and stops it afterwards."""
    home.mkdir()
    command, environment = [str(program), "init", "claude-code", "--yes"], {"HOME": str(home), "PATH": os.defpath}
    try:
        ended = subprocess.run(
            command, check=False, cwd=home, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        if ended.returncode != 0 or b"NO SANDBOX" in ended.stdout:
            raise RuntimeError(f"`trainstop init` set up no sandbox: {(ended.stdout + ended.stderr).decode()}")
        yield Gate(home)
    finally:
        for file in home.glob(".local/**/gate.pid"):
            stop_gate(file)


def stop_gate(pid_file: Path) -> None:
    """Stops a gate and waits until it has ended. A gate holds a lock on the file with its id for as long as it runs."""
    with pid_file.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            os.kill(int(file.read()), signal.SIGTERM)
            fcntl.flock(file, fcntl.LOCK_SH)

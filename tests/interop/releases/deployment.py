"""Runs a gate with a past release's policy, on SQLite or PostgreSQL, with the clock set to a fixed date.

Stored records have deadlines, so both the gate and PostgreSQL run under libfaketime. No test depends on today's date.
"""

import base64
import json
import os
import re
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

from faults.postgres import Postgres
from rig import ask

HERE = Path(__file__).parent
WRITTEN_AT = datetime(2026, 6, 1, 12, tzinfo=UTC)
# The stores hold only made-up data, so their root key does not have to be secret.
KEY = base64.b64encode(bytes(32)).decode()


def clock_at(moment):
    """Returns the environment variables that make a program's clock start at `moment` and run normally from there."""
    library = subprocess.check_output(["faketime", "-f", "+0", "printenv", "LD_PRELOAD"], text=True).strip()
    offset = f"{moment.timestamp() - time.time():+.0f}"
    return {"LD_PRELOAD": library, "FAKETIME": offset, "FAKETIME_DONT_FAKE_MONOTONIC": "1"}


@contextmanager
def postgres_under(clock):
    with patch.dict(os.environ, clock):
        server = Postgres().__enter__()
    try:
        yield server
    finally:
        server.__exit__()


class Deployment:
    """A gate and its store. `database` is an empty PostgreSQL database, or None to use SQLite."""

    def __init__(self, release, folder, clock, database, program="trainstop"):
        self.folder, self.database, self.program, self.tokens = folder, database, program, {}
        for file in [*(HERE / release).glob("trainstop.*"), HERE / "shop.py"]:
            shutil.copy(file, folder)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TRAINSTOP_STATE": "state", "TRAINSTOP_KEY": KEY}
        self.env |= clock | ({"TRAINSTOP_DATABASE": database.url()} if database else {})

    def load(self, sql):
        if self.database:
            subprocess.run(
                ["psql", "-Xq1", "-v", "ON_ERROR_STOP=1", self.database.url()], input=sql.encode(), check=True
            )
            return
        (self.folder / "state").mkdir(0o700)
        with closing(sqlite3.connect(self.folder / "state/trainstop.db")) as store:
            store.executescript(sql)

    def sql(self, statement):
        """Runs one statement on the store, and returns the first value of its result as text."""
        if self.database:
            return "".join(self.database.sql(statement)[:1])
        with closing(sqlite3.connect(self.folder / "state/trainstop.db", isolation_level=None)) as store:
            return str((store.execute(statement).fetchone() or [""])[0])

    def dump(self):
        if self.database:
            options = ["--no-owner", "--no-privileges", "--inserts"]
            lines = subprocess.check_output(["pg_dump", *options, self.database.url()], text=True).splitlines()
            # Drop the lines that are specific to one version of `pg_dump`.
            return "".join(
                f"{line}\n" for line in lines if line and not line.startswith(("--", "\\", "SET ", "SELECT "))
            )
        with closing(sqlite3.connect(self.folder / "state/trainstop.db")) as store:
            (version,) = store.execute("PRAGMA user_version").fetchone()
            return "".join(f"{line}\n" for line in [*store.iterdump(), f"PRAGMA user_version = {version};"])

    @contextmanager
    def serving(self):
        command, log = [self.program, "serve", "--locked", "--listen", "127.0.0.1:0"], self.folder / "gate.log"
        with log.open("w") as errors, subprocess.Popen(command, cwd=self.folder, env=self.env, stderr=errors) as gate:
            try:
                while not (listening := re.search("listening on ([^,]*),", log.read_text())):
                    assert gate.poll() is None, log.read_text()
                    time.sleep(0.02)
                self.url = listening[1]
                yield self
            finally:
                gate.terminate()
        assert gate.returncode == 0, log.read_text()

    def trainstop(self, *words):
        return subprocess.check_output([self.program, *words], cwd=self.folder, env=self.env, text=True)

    def get(self, path, who="ann"):
        return ask("GET", self.url + path, self.tokens[who])

    def post(self, path, who, **body):
        return ask("POST", self.url + path, self.tokens[who], body)

    def open_run(self, name, user="carol", tenant="acme"):
        """Opens a run, and saves its token in `self.tokens[name]`."""
        run = {"agent": "bot", "run_id": name, "user": user, "tenant": tenant, "task": "Write to owner@example.com"}
        self.tokens[name] = self.post("/v1/runs", "app", **run)["token"]

    def call(self, who, tool, action_id=None, **arguments):
        return self.post("/v1/actions", who, tool=tool, action_id=action_id, arguments=arguments)

    def act(self, action, verb, who, **body):
        return self.post(f"/v1/actions/{action['id']}/{verb}", who, **body)

    def vote(self, action, decision="approve", who="ann", **more):
        return self.act(action, "votes", who, decision=decision, fingerprint=action["fingerprint"], **more)

    def effects(self):
        """Returns the side effects that the upstream itself has logged."""
        log = self.folder / "calls.log"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

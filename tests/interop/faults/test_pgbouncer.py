"""Tests the gate behind Debian's PgBouncer, in each of its pool modes."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from rig import free_port, until

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
CHANGED_STATE = """SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
    UNION ALL SELECT name FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()"""


class Pooler:
    """A PgBouncer in front of one database."""

    def __init__(self, database):
        self.database, self.server, self.port = database, database.server, free_port()
        self.url = database.url().replace(f":{self.server.port}/", f":{self.port}/")

    @contextmanager
    def running(self, mode, settings=""):
        assert PGBOUNCER, "these tests need Debian's pgbouncer package"
        self.server.write("pgbouncer.users", f'"gate" "{self.server.password}"\n')
        self.server.write(
            "pgbouncer.ini",
            f"[databases]\n* = host=127.0.0.1 port={self.server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = pgbouncer.users\npool_mode = {mode}\n{settings}\n",
        )
        folder = self.server.folder / "data"
        with subprocess.Popen([PGBOUNCER, "-q", "pgbouncer.ini"], cwd=folder, **self.server.owner) as process:
            try:
                until(lambda: process.poll() is not None or self.psql("SELECT 1").returncode == 0)
                assert process.poll() is None
                yield
            finally:
                process.kill()

    def psql(self, statement):
        return subprocess.run([*self.client(), "-c", statement], check=False, capture_output=True, text=True)

    def client(self):
        return [self.server.programs / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.url]

    def state_of_sessions(self, count):
        """Opens `count` transactions at once, so each in another session, and returns what is changed in them."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        clients, found = [subprocess.Popen(self.client(), **pipes) for _ in range(count)], []
        for client in clients:
            print(f"BEGIN; {CHANGED_STATE}; SELECT 'end';", file=client.stdin, flush=True)
            while (line := client.stdout.readline()) != "end\n":
                assert line, "psql failed"
                found.append(line.strip())
        for client in clients:
            client.communicate("COMMIT;")
        return found


@pytest.fixture
def pooler(site, database):
    pooler = Pooler(database)
    site.env["TRAINSTOP_DATABASE"] = pooler.url
    return pooler


def test_two_nodes_work_in_session_mode_and_leave_no_settings_behind(site, database, pooler):
    with pooler.running("session", "default_pool_size = 22"):
        one, two = site.serve_together(2)
        action = two.approve(one.call("send", "pooled"))
        assert one.call("send", "pooled")["status"] == two.show(action)["status"] == "completed"
        assert database.leader() in (one.name, two.name)
        one.stop()
        two.stop()
        assert site.effects() == ["pooled"]
        site.assert_invariants()
        assert pooler.state_of_sessions(len(database.connections("usename = 'gate'", "pid"))) == []


@pytest.mark.parametrize("settings", ["", "server_round_robin = 1", "default_pool_size = 1"])
def test_transaction_mode_is_refused_before_any_session_is_changed(site, database, pooler, settings):
    sessions = 1 if "pool_size" in settings else 2
    with pooler.running("transaction", settings):
        assert pooler.state_of_sessions(sessions) == []
        for printed in site.refusal(), site.run("audit", "verify").stderr:
            assert "set PgBouncer's pool_mode to session" in printed
        assert pooler.state_of_sessions(len(database.connections("usename = 'gate'", "pid"))) == []
    assert database.sql("SELECT tablename FROM pg_tables WHERE tablename LIKE 'trainstop%'") == []


def test_statement_mode_is_refused(site, pooler):
    with pooler.running("statement"):
        assert "set PgBouncer's pool_mode to session" in site.refusal()


def test_a_node_refuses_calls_while_its_pooler_is_back_in_transaction_mode(site, database, pooler):
    with pooler.running("session"):
        node = site.serve()
    with pooler.running("transaction"):
        assert node.attempt("post", "refused")[0] == 503
        assert pooler.state_of_sessions(3) == []
    with pooler.running("session"):
        until(lambda: node.attempt("post", "sent")[0] == 200)
    assert site.effects() == ["sent"]

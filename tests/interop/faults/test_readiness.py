"""Tests what a node says of itself while its database is frozen. `bench/run readiness` measures how soon it notices."""

import os
import signal
from contextlib import contextmanager

from rig import send, until


@contextmanager
def frozen(database):
    """Stops the server, and its processes that serve this database, with SIGSTOP. Their connections stay open."""
    server = (database.server.folder / "data/postmaster.pid").read_text().split()[0]
    backends = database.connections("usename = 'gate'", "pid")
    ids = [int(pid) for pid in (server, *backends)]
    try:
        for pid in ids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in ids:
            os.kill(pid, signal.SIGCONT)


def test_an_idle_node_notices_a_frozen_database_before_any_request_times_out_and_recovers(site, database):
    node = site.serve()
    assert node.call("post", "before")["status"] == "completed"
    with frozen(database):
        until(lambda: not node.is_ready())
        status, metrics = send("GET", node.url + "/metrics")
        assert status == 200 and b"\ntrainstop_ready 0\n" in metrics and b'calls_total{tool="post"} 1\n' in metrics
        assert send("GET", node.url + "/healthz")[0] == 200
    until(node.is_ready)
    assert node.call("post", "after")["status"] == "completed"
    assert "did not answer" not in node.log
    site.assert_invariants()

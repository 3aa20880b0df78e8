"""Tests a planned switchover between a PostgreSQL primary and its streaming standby, with both in the nodes' URL."""

import pytest
from rig import send, until

from .fleet import TOKENS, paused
from .postgres import Database, Postgres


@pytest.fixture
def pair(site):
    """Yields the store on a primary and on its standby. The URL lists the standby first."""
    with Postgres() as primary:
        old = primary.create()
        with Postgres(standby_of=primary) as standby:
            site.use(old)
            site.env["TRAINSTOP_DATABASE"] = old.url(host=f"127.0.0.1:{standby.port},127.0.0.1")
            yield old, Database(standby, old.name)


def set_read_only(database, value):
    database.sql(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
    database.sql("SELECT pg_reload_conf()")
    until(lambda: database.sql("SHOW transaction_read_only") == [value])


def test_nodes_follow_the_primary_with_no_restart_and_repeat_no_call(site, pair, meanwhile):
    old, new = pair
    busy, idle = site.serve_together(2)
    assert busy.call("post", "before")["status"] == "completed"
    approved = idle.approve(busy.call("send", "approved"))
    assert new.connections("usename = 'gate'") == []

    with paused(site.tool):
        in_flight = meanwhile(busy.attempt, "post", "in-flight")
        until(lambda: "in-flight" in site.effects())
        set_read_only(old, "on")
        assert busy.attempt("post", "no-primary")[0] == 503
        [position] = old.sql("SELECT pg_current_wal_flush_lsn()")
        until(lambda: new.sql(f"SELECT pg_last_wal_replay_lsn() >= '{position}'") == ["t"])
        new.server.control("pg_ctl", "promote")
    in_flight.result()

    until(busy.is_ready)
    until(lambda: busy.call("post", "in-flight")["status"] == "completed")
    # The old primary is still running. Even the node that has had nothing to write must stop reading from it.
    later = busy.call("send", "later")
    until(lambda: send("GET", f"{idle.url}/v1/actions/{later['id']}", TOKENS["ANN"])[0] == 200)
    assert busy.call("send", "approved")["status"] == idle.show(approved)["status"] == "completed"
    assert idle.call("post", "before")["replayed"]
    assert new.leader() in (busy.name, idle.name)
    assert site.effects() == ["before", "in-flight", "approved"]
    site.assert_invariants()

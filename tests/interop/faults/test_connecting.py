"""Tests connecting to PostgreSQL: TLS modes, passwords, and the errors of a node that cannot start."""

import socket
from urllib.parse import quote

import pytest
import trustme

from .fleet import new_key
from .postgres import Postgres


@pytest.fixture(scope="module")
def shared(server):
    with server.tidy():
        yield server.create(), new_key()


@pytest.fixture
def database(postgres, site, shared):
    """Returns the database that these tests share. It keeps the first test's policy, whose tool no test here runs."""
    site.use(*shared)
    postgres.authority.cert_pem.write_to_path(site.folder / "ours.pem")
    trustme.CA().cert_pem.write_to_path(site.folder / "other.pem")
    return site.database


def settings(database, query, host="127.0.0.1", system="other.pem"):
    # The certificate is for 127.0.0.1. `hostaddr` makes any other host name connect to that address too.
    url = database.url(f"{query}&hostaddr=127.0.0.1".lstrip("&"), host)
    return {"TRAINSTOP_DATABASE": url, "SSL_CERT_FILE": system}


def is_encrypted(site, **env):
    """Starts a node, commits one call, and returns whether the node's database connections use TLS."""
    node = site.serve(**env)
    assert node.call("send", site.folder.name)["status"] == "waiting_approval"
    [answer] = site.database.connections(f"application_name = '{node.name}'", "DISTINCT ssl")
    node.stop()
    assert site.database.server.password not in node.log
    return answer == "t"


ACCEPTED = {
    "default": [""],
    "prefer": ["sslmode=prefer"],
    "require": ["sslmode=require", "localhost"],
    "verify-ca-takes-any-name": ["sslmode=verify-ca&sslrootcert=ours.pem", "localhost"],
    "verify-full": ["sslmode=verify-full&sslrootcert=ours.pem"],
    "verify-full-by-the-systems-roots": ["sslmode=verify-full", "127.0.0.1", "ours.pem"],
    "channel-binding": ["sslmode=require&channel_binding=require"],
}
UNTRUSTED = {
    "require-with-another-authority": ["sslmode=require&sslrootcert=other.pem"],
    "verify-ca-with-another-authority": ["sslmode=verify-ca&sslrootcert=other.pem"],
    "verify-full-with-another-authority": ["sslmode=verify-full&sslrootcert=other.pem", "127.0.0.1", "ours.pem"],
    "verify-full-with-another-name": ["sslmode=verify-full&sslrootcert=ours.pem", "localhost"],
    "not-among-the-systems-roots": ["sslrootcert=system"],
    "another-name-by-the-systems-roots": ["sslrootcert=system", "localhost", "ours.pem"],
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_every_connection_is_encrypted(site, database, case):
    assert is_encrypted(site, **settings(database, *ACCEPTED[case]))


def test_no_connection_is_encrypted_if_that_is_disabled(site, database):
    assert not is_encrypted(site, **settings(database, "sslmode=disable"))


@pytest.mark.parametrize("case", UNTRUSTED)
def test_a_node_does_not_start_on_a_server_that_it_cannot_trust(site, postgres, database, case):
    log = site.refusal(**settings(database, *UNTRUSTED[case]))
    assert "certificate" in log and postgres.password not in log


def test_only_prefer_goes_on_with_a_server_that_has_no_tls(site, postgres, database):
    with postgres.away("fast"):
        postgres.start(ssl="off")
        try:
            assert not is_encrypted(site, **settings(database, "sslmode=prefer"))
            for mode in ("require", "verify-ca", "verify-full"):
                assert "TLS" in site.refusal(**settings(database, f"sslmode={mode}&sslrootcert=ours.pem"))
        finally:
            postgres.stop("fast")


def test_a_wrong_password_is_reported_and_not_printed(site, database):
    url = database.url(password="not-the-password")
    for printed in site.refusal(TRAINSTOP_DATABASE=url), site.run("audit", "verify", TRAINSTOP_DATABASE=url).stderr:
        assert "password authentication failed" in printed and "not-the-password" not in printed


def test_pgpassword_is_used_if_the_url_has_no_password(site, postgres, database):
    url = database.url().replace(f":{postgres.password}@", "@")
    assert "password" in site.refusal(TRAINSTOP_DATABASE=url)
    assert not is_encrypted(site, TRAINSTOP_DATABASE=url, PGPASSWORD=postgres.password)
    site.trainstop("audit", "verify", PGPASSWORD="not-the-password")


def test_a_password_may_hold_any_character_if_it_is_percent_encoded(site, postgres, database):
    password = "p@ss/w?rd&sslmode=:+% é#"
    postgres.sql(f"ALTER ROLE gate PASSWORD '{password}'")
    try:
        assert is_encrypted(site, TRAINSTOP_DATABASE=database.url("sslmode=require", password=quote(password, "")))
    finally:
        postgres.sql(f"ALTER ROLE gate PASSWORD '{postgres.password}'")


@pytest.mark.parametrize("command", ["--help", "doctor", "audit verify", "audit key", "backup copy.db", "migrate"])
def test_no_command_prints_the_password(site, postgres, database, command):
    site.serve().stop()
    done = site.run(*command.split())
    printed = done.stdout + done.stderr
    assert printed and postgres.password not in printed and site.env["TRAINSTOP_KEY"] not in printed


# Each malformed URL gives the test server's IP address, so that a misparsed host name is never looked up in DNS.
MALFORMED = {
    "another-scheme": "mysql://gate:hunter2@{server}/x?{address}",
    "keywords": "host=127.0.0.1 port={port} password=hunter2",
    "no-port": "postgres://gate:hunter2@127.0.0.1:none/x?{address}",
    "no-host": "postgres://gate:hunter2/x?{address}",
    "unknown-mode": "postgres://gate:hunter2@{server}/x?sslmode=yes",
    "unknown-key": "postgres://gate:hunter2@{server}/x?ssl-mode=require",
    "no-authority": "postgres://gate:hunter2@{server}/x?sslmode=verify-ca",
    "missing-authority": "postgres://gate:hunter2@{server}/x?sslmode=verify-full&sslrootcert=missing.pem",
    "an-at-sign-in-the-password": "postgres://gate:p@hunter2@{server}/x?{address}",
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_url_is_refused_and_not_quoted(site, postgres, database, case):
    url = MALFORMED[case].format(server=f"127.0.0.1:{postgres.port}", port=postgres.port, address="hostaddr=127.0.0.1")
    log = site.refusal(TRAINSTOP_DATABASE=url)
    assert "hunter2" not in log and "not a database's URL" in log
    assert not (site.folder / "state" / "trainstop.db").exists()


def test_a_node_needs_the_stores_own_key(site, database):
    site.serve().stop()
    before = site.events()
    assert "needs its root key in TRAINSTOP_KEY" in site.refusal(TRAINSTOP_KEY=None)
    assert "not the one that this store was sealed with" in site.refusal(TRAINSTOP_KEY=new_key())
    log = site.refusal(TRAINSTOP_KEY="hunter2")
    assert "not a root key" in log and "hunter2" not in log
    assert site.events() == before


def test_a_database_that_cannot_hold_every_name_is_refused_at_the_start(site, postgres):
    """Otherwise a tenant's name that the encoding lacks would fail a commit, and every command in that batch."""
    site.use(postgres.create("ENCODING 'LATIN1' TEMPLATE template0"))
    assert "UTF" in site.refusal()


def test_of_several_hosts_one_that_is_silent_or_takes_no_writes_is_passed_over(site, postgres, database):
    with (
        Postgres() as standby,
        socket.create_server(("127.0.0.1", 0), backlog=0) as silent,
        socket.create_server(("127.0.0.1", 0)) as frozen,
    ):
        standby.sql(f"ALTER ROLE gate PASSWORD '{postgres.password}'")
        standby.sql(f"CREATE DATABASE {database.name} OWNER gate")
        standby.sql(f"ALTER DATABASE {database.name} SET default_transaction_read_only = on")
        # This connection fills the accept queue of `silent`, which then ignores further connections. For `frozen`, the
        # kernel accepts connections, but nothing ever responds.
        with socket.create_connection(silent.getsockname()):
            ports = [silent.getsockname()[1], frozen.getsockname()[1], standby.port]
            hosts = "".join(f"127.0.0.1:{port}," for port in ports) + "127.0.0.1"
            node = site.serve(TRAINSTOP_DATABASE=database.url("sslmode=disable&connect_timeout=1", hosts))
            assert node.call("send", "several")["status"] == "waiting_approval"
        # Later connections go straight to the host that answered.
        frozen.setblocking(False)
        frozen.accept()[0].close()
        with pytest.raises(BlockingIOError):
            frozen.accept()

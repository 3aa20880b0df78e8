"""Runs Debian's PostgreSQL on loopback. A gate connects with a password, and the tests through a Unix socket."""

import itertools
import os
import secrets
import shutil
import socket
import ssl
import struct
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import trustme
from rig import free_port, until

# Turning off fsync is safe here, because only the server crashes and never the machine. A server crash does lose
# asynchronous commits, so `synchronous_commit = off` tests that the gate overrides that setting.
SETTINGS = """
listen_addresses = '127.0.0.1'
max_connections = 200
fsync = off
synchronous_commit = off
"""
ACCESS = """
local all all trust
local replication all trust
host all gate 127.0.0.1/32 scram-sha-256
"""
SSL_REQUEST = struct.pack("!IHH", 8, 1234, 5679)
LEDGER = "SELECT FROM trainstop_store FOR UPDATE"


class Postgres:
    def __init__(self, standby_of=None):
        installed = list(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        assert installed, "these tests need Debian's postgresql package"
        self.programs = max(installed, key=lambda it: float(it.parts[-3])).parent
        self.folder, self.port, self.password = Path(tempfile.mkdtemp()), free_port(), secrets.token_hex()
        self.authority, self.numbers = trustme.CA(), itertools.count()
        # The server will not run as root.
        self.owner = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
        self.give(self.folder)
        self.is_standby = bool(standby_of)
        if standby_of:
            source = ["-h", standby_of.folder, "-p", str(standby_of.port), "-U", "postgres"]
            self.control("pg_basebackup", *source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        else:
            self.control("initdb", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync")
        self.write("pg_hba.conf", ACCESS)
        self.write("postgresql.conf", f"{SETTINGS}port = {self.port}\nunix_socket_directories = '{self.folder}'\n")
        certificate = self.authority.issue_cert("127.0.0.1")
        self.write("server.crt", certificate.cert_chain_pems[0].bytes().decode())
        self.write("server.key", certificate.private_key_pem.bytes().decode())

    def __enter__(self):
        self.start()
        if not self.is_standby:
            self.sql(f"CREATE ROLE gate LOGIN PASSWORD '{self.password}'")
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self, ssl="on"):
        self.control("pg_ctl", "-l", "log", "-o", f"-c ssl={ssl}", "start")

    def stop(self, mode):
        self.control("pg_ctl", "-m", mode, "stop")

    @contextmanager
    def away(self, mode):
        self.stop(mode)
        try:
            yield
        finally:
            self.start()

    def certificate(self):
        """Returns the certificate that the server presents, in DER."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(SSL_REQUEST)
            assert connection.recv(1) == b"S"
            with context.wrap_socket(connection) as encrypted:
                return encrypted.getpeercert(binary_form=True)

    def create(self, options=""):
        name = f"store_{next(self.numbers)}"
        self.sql(f"CREATE DATABASE {name} OWNER gate {options}")
        return Database(self, name)

    @contextmanager
    def tidy(self):
        """Drops the databases created inside the `with` block. That is far quicker before they reach the disk."""
        names = "SELECT datname FROM pg_database"
        before = self.sql(names)
        yield
        for name in set(self.sql(names)).difference(before):
            self.sql(f"DROP DATABASE {name} WITH (FORCE)")

    def sql(self, statement, database="postgres"):
        return subprocess.check_output([*self.psql(database), "-c", statement], text=True).split()

    def psql(self, database):
        return [*self.client("psql", database), "-XAtq", "-v", "ON_ERROR_STOP=1"]

    def client(self, program, database):
        return [self.programs / program, "-h", self.folder, "-p", str(self.port), "-U", "postgres", "-d", database]

    def control(self, program, *words):
        command = [self.programs / program, "-D", "data", *words]
        subprocess.run(command, cwd=self.folder, stdout=subprocess.DEVNULL, check=True, **self.owner)

    def write(self, name, text):
        path = self.folder / "data" / name
        path.touch(0o600)
        path.write_text(text)
        self.give(path)

    def give(self, path):
        if self.owner:
            shutil.chown(path, self.owner["user"])


class Database:
    def __init__(self, server, name):
        self.server, self.name = server, name

    def url(self, query="sslmode=disable", host="127.0.0.1", password=None):
        return f"postgres://gate:{password or self.server.password}@{host}:{self.server.port}/{self.name}?{query}"

    def sql(self, statement):
        return self.server.sql(statement, self.name)

    def connections(self, condition, columns="application_name"):
        tables = "pg_stat_activity JOIN pg_stat_ssl USING (pid)"
        return self.sql(f"SELECT {columns} FROM {tables} WHERE datname = '{self.name}' AND {condition}")

    def await_blocked(self, node, statement):
        until(lambda: node.name in self.connections(f"wait_event_type = 'Lock' AND query LIKE '%{statement}%'"))

    def leader(self):
        """Returns the name of the node that currently sends notices."""
        holds = "pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = 'trainstop_store'::regclass)"
        return until(lambda: self.connections(holds))[0]

    @contextmanager
    def holding(self, lock):
        """Holds a database lock inside the `with` block, and yields a function that releases it early."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(self.server.psql(self.name), **pipes) as psql:
            print(f"BEGIN; {lock}; SELECT 'held';", file=psql.stdin, flush=True)
            assert "held\n" in iter(psql.stdout.readline, "")
            yield psql.stdin.close

    def dump(self):
        return subprocess.check_output([*self.server.client("pg_dump", self.name), "-Fc"])

    def restore(self, dump):
        command = [*self.server.client("pg_restore", self.name), "--clean", "--if-exists", "--single-transaction"]
        subprocess.run(command, input=dump, check=True)

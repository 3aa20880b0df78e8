"""Tests the certificates that `openssl` makes by the recipes in PostgreSQL's manual. `psql` is the reference."""

import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from rig import until

from .fleet import Site
from .postgres import Postgres

AUTHORITY = "basicConstraints = critical, CA:true"
MODES = ("prefer", "require", "verify-ca", "verify-full")


class Certificates:
    """A folder of certificates. Each has a file `NAME.crt`, and a key in `NAME.key`."""

    def __init__(self, folder):
        self.folder = folder
        # From version 3.2, OpenSSL makes a certificate of X.509 version 1 only on request.
        self.has_version_flag = b"-x509v1" in self.openssl("req -help")

    def openssl(self, words, *before):
        done = subprocess.run([*before, "openssl", *words.split()], cwd=self.folder, check=True, capture_output=True)
        return done.stdout + done.stderr

    def self_signed(self, name, common_name="localhost", more=""):
        self.openssl(f"req -new -x509 -nodes -text -out {name}.crt -keyout {name}.key -subj /CN={common_name} {more}")

    def issue(self, name, issuer, common_name="localhost", extensions=None, age_days=0):
        """Issues a certificate for 30 days. With no `extensions`, it has X.509 version 1."""
        key = "" if name in ("root", "signed") else "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
        self.openssl(f"req -new {key} -nodes -out {name}.csr -keyout {name}.key -subj /CN={common_name}")
        command = "req -x509v1 -config /dev/null" if self.has_version_flag and not extensions else "x509 -req"
        words = f"{command} -in {name}.csr -text -days 30 -out {name}.crt "
        words += f"-signkey {name}.key" if issuer == name else f"-CA {issuer}.crt -CAkey {issuer}.key"
        if extensions:
            (self.folder / f"{name}.cnf").write_text(extensions)
            words += f" -extfile {name}.cnf"
        self.openssl(words, "faketime", "-f", f"-{age_days}d")
        assert f"Version: {3 if extensions else 1} " in self.read(name)

    def read(self, *names, suffix="crt"):
        return "".join((self.folder / f"{name}.{suffix}").read_text() for name in names)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    made = Certificates(tmp_path_factory.mktemp("certificates"))
    made.self_signed("self")
    made.self_signed("self-with-names", "other", "-key self.key -addext subjectAltName=DNS:localhost")
    made.issue("root", "root", "root", AUTHORITY)
    made.issue("signed", "root")
    made.issue("middle", "root", "middle", AUTHORITY)
    made.issue("chained", "middle")
    made.issue("version-3", "root", extensions="subjectKeyIdentifier = hash")
    made.issue("wildcard", "root", "*.db.test")
    made.issue("named-otherwise", "root", extensions="subjectAltName = DNS:other.test")
    made.issue("expired", "root", age_days=60)
    made.issue("expired-self", "expired-self", extensions=AUTHORITY, age_days=60)
    made.issue("for-clients", "root", extensions="extendedKeyUsage = clientAuth")
    made.issue("unknown-extension", "root", extensions="1.2.3.4 = critical, ASN1:NULL")
    made.issue("namesake-root", "namesake-root", "root", AUTHORITY)
    made.issue("namesake-self", "namesake-self", extensions=AUTHORITY)
    authorities = {
        "no-authority": {},
        "old-authority": {"extensions": AUTHORITY, "age_days": 60},
        "cannot-sign": {"extensions": f"{AUTHORITY}\nkeyUsage = digitalSignature"},
        "constrained": {"extensions": f"{AUTHORITY}\nnameConstraints = permitted;DNS:other.test"},
        "last-authority": {"extensions": f"{AUTHORITY}, pathlen:0"},
    }
    for name, terms in authorities.items():
        made.issue(name, "root", name, **terms)
        made.issue(f"under-{name}", name, "one.db.test")
    made.issue("too-deep", "last-authority", "too-deep", AUTHORITY)
    made.issue("under-too-deep", "too-deep")
    return made


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Yields a deployment with a store, on a server of its own whose certificate the tests replace."""
    with Postgres() as server, Site(tmp_path_factory.mktemp("site")) as site:
        site.use(server.create())
        site.serve().stop()
        yield site


def present(site, certificates, chain, protocol="TLSv1.3"):
    """Has the server present the first certificate of `chain`, with the others as its intermediates."""
    server = site.database.server
    server.write("server.crt", certificates.read(*chain))
    server.write("server.key", certificates.read(chain[0], suffix="key"))
    server.write("postgresql.auto.conf", f"ssl_max_protocol_version = '{protocol}'")
    before = server.sql("SELECT pg_conf_load_time()")
    server.control("pg_ctl", "reload")
    until(lambda: server.sql("SELECT pg_conf_load_time()") != before)
    pem = certificates.read(chain[0])
    assert server.certificate() == ssl.PEM_cert_to_DER_cert(pem[pem.index("-----BEGIN") :])


def connects(site, certificates, mode, root=None, host="localhost"):
    """Returns whether the gate connects with TLS, and asserts that `psql` agrees."""
    query = f"sslmode={mode}&hostaddr=127.0.0.1&channel_binding=require"
    url = site.database.url(query + (f"&sslrootcert={certificates.folder}/{root}.crt" if root else ""), host)
    psql = [site.database.server.programs / "psql", "-Xc", "", url]
    with ThreadPoolExecutor() as pool:
        reference = pool.submit(subprocess.run, psql, env={"HOME": site.folder}, capture_output=True, text=True)
        done = site.run("audit", "export", TRAINSTOP_DATABASE=url)
    assert done.returncode == 0 or "certificate" in done.stderr, done.stderr
    assert (done.returncode == 0) == (reference.result().returncode == 0), done.stderr + reference.result().stderr
    return done.returncode == 0


RECIPES = {
    "self-signed": (["self"], "self"),
    "self-signed-with-alternative-names": (["self-with-names"], "self-with-names"),
    "signed-by-a-root": (["signed"], "root"),
    "signed-by-an-intermediate": (["chained", "middle"], "root"),
    "as-newer-openssl-signs-it": (["version-3"], "root"),
}
UNTRUSTED = {
    "another-root-of-that-name": (["signed"], "namesake-root"),
    "another-root-that-the-server-sends": (["signed", "root"], "namesake-root"),
    "another-self-signed-of-that-name": (["self"], "namesake-self"),
    "no-intermediate": (["chained"], "root"),
    "expired": (["expired"], "root"),
    "expired-and-self-signed": (["expired-self"], "expired-self"),
    "for-clients": (["for-clients"], "root"),
    "unknown-critical-extension": (["unknown-extension"], "root"),
    "issuer-is-no-authority": (["under-no-authority", "no-authority"], "root"),
    "issuer-has-expired": (["under-old-authority", "old-authority"], "root"),
    "issuer-may-not-sign": (["under-cannot-sign", "cannot-sign"], "root"),
    "issuer-is-for-other-names": (["under-constrained", "constrained"], "root"),
    "chain-is-too-long": (["under-too-deep", "too-deep", "last-authority"], "root"),
}


@pytest.mark.parametrize("case", RECIPES)
def test_a_recipes_certificate_works_in_every_mode_and_only_for_its_name(site, certificates, case):
    chain, root = RECIPES[case]
    present(site, certificates, chain)
    assert all(connects(site, certificates, mode) for mode in ("prefer", "require"))
    assert all(connects(site, certificates, mode, root) for mode in MODES)
    assert connects(site, certificates, "verify-ca", root, "other.test")
    assert not connects(site, certificates, "verify-full", root, "other.test")


@pytest.mark.parametrize("chain", [["signed"], ["chained", "middle"]])
def test_a_version_1_certificate_works_with_tls_1_2(site, certificates, chain):
    present(site, certificates, chain, "TLSv1.2")
    assert connects(site, certificates, "verify-full", "root")


@pytest.mark.parametrize("case", UNTRUSTED)
def test_a_certificate_with_no_valid_chain_is_refused(site, certificates, case):
    chain, root = UNTRUSTED[case]
    present(site, certificates, chain)
    assert connects(site, certificates, "require")
    assert not connects(site, certificates, "verify-ca", root)


def test_a_wildcard_covers_one_label_and_alternative_names_replace_the_common_name(site, certificates):
    present(site, certificates, ["wildcard"])
    for host, fits in {"one.DB.test": True, "db.test": False, "a.one.db.test": False, "onedb.test": False}.items():
        assert connects(site, certificates, "verify-full", "root", host) == fits
    present(site, certificates, ["named-otherwise"])
    assert connects(site, certificates, "verify-full", "root", "other.test")
    assert not connects(site, certificates, "verify-full", "root", "localhost")

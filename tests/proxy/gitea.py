"""A real Gitea at gitea.test, with HTTPS and its own ssh server. It has one user, whose repositories are private."""

import os
import re
import secrets
import shutil
import socket
import subprocess

import requests
from rig import until

HOST, USER = "gitea.test", "robot"
URL = f"https://{HOST}"

SETTINGS = """
RUN_USER = root
; The user is root only in the tests' own user namespace.
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
PROTOCOL = https
DOMAIN = {host}
HTTP_ADDR = {address}
HTTP_PORT = 443
CERT_FILE = {folder}/tls.pem
KEY_FILE = {folder}/tls.pem
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = {address}
SSH_SERVER_HOST_KEYS = {folder}/host_key
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[service]
REQUIRE_SIGNIN_VIEW = true
[git]
PATH = {git}
[cron]
ENABLED = false
[actions]
ENABLED = false
[log]
MODE = file
ROOT_PATH = {folder}
logger.access.MODE = access
[log.access]
MODE = file
FILE_NAME = access.log
"""


class Gitea:
    def __init__(self, folder, authority):
        self.folder, self.authority, address = folder, authority, socket.gethostbyname(HOST)
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
        authority.cert_pem.write_to_path(folder / "ca.pem")
        self.host_key, self.user_key = new_ssh_key(folder / "host_key"), new_ssh_key(folder / "user_key")
        settings = SETTINGS.format(folder=folder, host=HOST, address=address, git=shutil.which("git"))
        (folder / "app.ini").write_text(settings)

        command = ["gitea", "--config", folder / "app.ini"]
        options = {"env": {"PATH": os.environ["PATH"], "HOME": str(folder), "USER": "root"}, "cwd": folder}
        subprocess.check_output([*command, "migrate"], **options)
        user = ["--username", USER, "--email", f"{USER}@{HOST}", "--random-password", "--must-change-password=false"]
        token = ["--access-token", "--access-token-scopes", "all"]
        created = subprocess.check_output([*command, "admin", "user", "create", *user, *token], text=True, **options)
        self.token = re.search(r"\b[0-9a-f]{40}\b", created)[0]

        self.process = subprocess.Popen([*command, "web"], **options)
        until(lambda: self.listens(address, 443) and self.listens(address, 22))
        self.api("POST", "/user/keys", title="laptop", key=self.user_key)

    def listens(self, *address):
        assert self.process.poll() is None, (self.folder / "gitea.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env, session.verify = False, str(self.folder / "ca.pem")
            return session.request(method, URL + path, **options)

    def api(self, method, path, **body):
        answer = self.request(method, f"/api/v1{path}", json=body or None, auth=(USER, self.token))
        assert answer.ok, answer.text
        return answer.content and answer.json()

    def requests(self):
        """Returns the method, path and status of each HTTPS request so far, from Gitea's access log."""
        # Gitea writes its log in the background, so this sends a last request and waits for its line.
        marker = f"/{secrets.token_hex()}"
        self.request("GET", marker, allow_redirects=False)
        until(lambda: marker in (self.folder / "access.log").read_text())
        return re.findall(r'"(\w+) (\S+) HTTP/[\d.]+" (\d+)', (self.folder / "access.log").read_text())


class Repository:
    """A new private repository. Its branch `main` has one commit, "Initial commit", which adds README.md."""

    def __init__(self, gitea):
        self.gitea, self.name = gitea, f"app-{secrets.token_hex(4)}"
        self.path = f"{USER}/{self.name}"
        self.url, self.ssh_url = f"{URL}/{self.path}.git", f"git@{HOST}:{self.path}.git"
        gitea.api("POST", "/user/repos", name=self.name, private=True, auto_init=True, readme="Default")

    def api(self, method, path="", **body):
        return self.gitea.api(method, f"/repos/{self.path}{path}", **body)

    def git(self, *words):
        """Runs git in Gitea's own copy of the repository."""
        folder = self.gitea.folder / f"data/gitea-repositories/{self.path}.git"
        return subprocess.check_output(["git", "--git-dir", folder, *words], text=True).strip()

    def refs(self):
        return dict(line.split() for line in self.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines())

    def subjects(self, branch="main"):
        return self.git("log", "--format=%s", branch).splitlines()

    def commit(self, subject):
        """Adds a commit to `main`, as a colleague would."""
        self.api("POST", f"/contents/{secrets.token_hex(4)}.txt", message=subject, content="aGVsbG8K")

    def requests(self):
        """Returns the requests of git's HTTP protocol that have reached this repository."""
        return [request for request in self.gitea.requests() if request[1].startswith(f"/{self.path}")]

    def pushes(self):
        return sum(method == "POST" and path.endswith("/git-receive-pack") for method, path, _ in self.requests())


def new_ssh_key(file):
    """Writes a private key to `file`, and returns the public key."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", file], check=True)
    return file.with_suffix(".pub").read_text().strip()

"""Fixtures for the coding-agent tests. They need the network that scripts/test-hosts sets up."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from model import Model
from registries import cargo_pages, npm_pages, pypi_pages
from sites import Site
from user import User

pytest_plugins = ["server_fixtures"]


def pytest_sessionstart():
    if "gitea.test" not in Path("/etc/hosts").read_text():
        pytest.exit("These tests need a network of their own. Run them with scripts/test-hosts.")


@pytest.fixture
def model():
    with Model() as model:
        yield model
        model.shutdown()


@pytest.fixture
def user(host, model, authority):
    # A real home folder is not in /tmp, which the sandbox replaces and Codex's own sandbox lets commands write to.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home, tempfile.TemporaryDirectory() as temporary:
        user = User(host, model, authority, Path(home), Path(temporary))
        yield user
        user.stop_gate()
        print(*(log.read_text() for log in user.data.glob("*/gate.log")))


@pytest.fixture(scope="session")
def registries(authority):
    """Serves mock registries under the names of npm, PyPI and crates.io, with their files on the same hosts as there."""
    pypi, crates = pypi_pages(), cargo_pages("https://index.crates.io")
    links = {path: page for path, page in pypi.items() if isinstance(page, str)}
    pages = {
        "registry.npmjs.org": npm_pages("https://registry.npmjs.org"),
        "pypi.org": {path: page.replace('="/', '="https://files.pythonhosted.org/') for path, page in links.items()},
        "files.pythonhosted.org": pypi,
        "index.crates.io": crates | {"/config.json": {"dl": "https://static.crates.io/crates"}},
        "static.crates.io": {path.removeprefix("/api/v1"): page for path, page in crates.items()},
    }
    with ExitStack() as sites:
        for name, served in pages.items():
            site = sites.enter_context(Site(name, authority, private=False))
            sites.callback(site.shutdown)
            site.pages = served
        yield

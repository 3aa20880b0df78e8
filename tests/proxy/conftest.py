"""Fixtures for the tests of the sandbox's proxy. They need the network that scripts/test-proxy sets up."""

from contextlib import ExitStack
from pathlib import Path

import pytest
import trustme
from gate import Gate
from gitea import Gitea, Repository
from sites import Site


def pytest_sessionstart():
    if "gitea.test" not in Path("/etc/hosts").read_text():
        pytest.exit("These tests need a network of their own. Run them with scripts/test-proxy.")


@pytest.fixture(scope="session")
def authority():
    """Provides the certificate authority of every server here. The gate trusts it, and the sandbox does not."""
    return trustme.CA()


@pytest.fixture(scope="session")
def gitea(tmp_path_factory, authority):
    gitea = Gitea(tmp_path_factory.mktemp("gitea"), authority)
    yield gitea
    gitea.stop()


@pytest.fixture
def repository(gitea):
    return Repository(gitea)


@pytest.fixture
def start_site(authority):
    def start(host, private=False):
        site = sites.enter_context(Site(host, authority, private))
        sites.callback(site.shutdown)
        return site

    with ExitStack() as sites:
        yield start


@pytest.fixture
def gate(tmp_path, authority):
    gate = Gate(tmp_path, authority)
    yield gate
    if gate.process:
        gate.stop()
        print(gate.log())

"""Fixtures for the tests of the sandbox's proxy. They need the network that scripts/test-proxy sets up."""

from contextlib import ExitStack
from pathlib import Path

import pytest
from gate import Gate
from sites import Site

pytest_plugins = ["server_fixtures"]


def pytest_sessionstart():
    if "gitea.test" not in Path("/etc/hosts").read_text():
        pytest.exit("These tests need a network of their own. Run them with scripts/test-proxy.")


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

"""Fixtures that the proxy's tests and the coding-agent tests share: a certificate authority, and Gitea."""

import pytest
import trustme
from gitea import Gitea, Repository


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

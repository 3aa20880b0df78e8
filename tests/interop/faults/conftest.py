"""One PostgreSQL for all of these tests, with a fresh database for each site."""

from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.register_assert_rewrite("faults.crowd", "faults.fleet")
from .fleet import Site
from .postgres import Postgres


@pytest.fixture(scope="package")
def server():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(server):
    with server.tidy():
        yield server


@pytest.fixture
def site(tmp_path):
    """On SQLite, unless the test also asks for `database`."""
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def database(postgres, site):
    site.use(postgres.create())
    return site.database


@pytest.fixture
def meanwhile():
    """Runs a function on another thread, and gives its future."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)

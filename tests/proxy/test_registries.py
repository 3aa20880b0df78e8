"""Tests npm, pip and cargo against private mock registries. Each program is told nothing but the registry's address."""

import pytest
from registries import cargo_pages, npm_pages, pypi_pages

URL = "https://registry.test"
NPM = f"npm --registry {URL}"


@pytest.fixture
def serve(gate, start_site):
    def serve(kind, pages):
        registry = start_site("registry.test", private=True)
        registry.pages = pages
        gate.serve_upstream("packages", URL, registry.token, {"registry": kind})
        return registry

    return serve


def test_npm_installs_and_audits_a_scoped_package_with_no_question(gate, serve):
    registry = serve("npm", npm_pages(URL))
    output = gate.run(f"""echo {{}} > package.json; {NPM} install @acme/greeter; node -p 'require("@acme/greeter")'""")
    assert "Hello from npm" in output and "low severity" in output
    assert "Too cheerful" in gate.run_failing(f"{NPM} audit")
    assert {"GET /@acme%2Fgreeter", "POST /-/npm/v1/security/advisories/bulk"} <= set(registry.requests())
    assert (gate.questions(), gate.refusals()) == ([], [])


def test_npm_publishes_nothing_without_approval(gate, serve):
    registry = serve("npm", npm_pages(URL))
    (gate.work / "package.json").write_text('{"name": "word", "version": "2.0.0"}')
    # npm does not try to publish unless it has some token.
    told = gate.run_failing(f"{NPM} publish --//registry.test/:_authToken=none")
    assert gate.question()["id"] in told
    assert ([request for request in registry.log if request.method != "GET"], gate.questions()) == (
        [],
        ["packages_write"],
    )


def test_pip_installs_a_package_and_its_dependency_with_no_question(gate, serve):
    registry = serve("pypi", pypi_pages())
    output = gate.run(f"pip install --index-url {URL}/simple --target lib greeter; cd lib; python -m greeter")
    assert "Hello from pip" in output
    assert set(registry.pages) <= {request.path for request in registry.log}
    assert (gate.questions(), gate.refusals()) == ([], [])


def test_cargo_installs_a_crate_and_its_dependency_with_no_question(gate, serve):
    registry = serve("cargo", cargo_pages(URL))
    output = gate.run(f"cargo install --index sparse+{URL}/ --debug --root . greeter; bin/greeter")
    assert "Hello from cargo" in output
    assert set(registry.pages) <= {request.path for request in registry.log}
    assert (gate.questions(), gate.refusals()) == ([], [])


def test_a_read_that_no_package_manager_would_send_is_held(gate, serve):
    registry = serve("npm", npm_pages(URL))
    told = gate.run_failing(f"curl -sS --fail-with-body '{URL}/word?notes=what+the+agent+has+read'")
    assert gate.question()["id"] in told and registry.log == []

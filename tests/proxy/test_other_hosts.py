"""Tests requests to hosts that are not upstreams: those that the policy lists, and those that it does not name."""

import json
import shutil

import pytest
from rig import outcome

CURL = "curl -sS --fail-with-body"


@pytest.fixture
def blog(start_site):
    blog = start_site("blog.test")
    blog.pages = {"/first": "The first post", "/second": "The second post", "/comments": "Thank you"}
    return blog


def serve(gate, start_site, **sandbox):
    """Starts a gate that also has an upstream, whose credential no other host may receive."""
    api = start_site("api.test", private=True)
    gate.serve_upstream("api", api.url, api.token, {"env": ["API_TOKEN"]}, sandbox=sandbox)
    return api


def test_another_host_is_refused_in_words_and_on_the_record(gate, start_site, blog):
    serve(gate, start_site)
    told = gate.run_failing(f"{CURL} {blog.url}/first")
    (refusal,) = gate.refusals()
    assert "blog.test" in told and "blog.test" in json.dumps(refusal["arguments"])
    assert (blog.connections, gate.questions()) == (0, [])


def test_a_listed_host_gets_a_tunnel_that_is_on_the_record(gate, start_site, blog):
    serve(gate, start_site, hosts=["blog.test"])
    # Only the site's own certificate satisfies this authority, so the proxy cannot have ended the TLS connection.
    shutil.copy(gate.config / "ca.pem", gate.work)
    assert "The first post" in gate.run(f"{CURL} --cacert ca.pem {blog.url}/first")
    assert [(action["tool"], action["status"]) for action in gate.actions()] == [("sandbox_tunnel", "completed")]


def test_a_held_read_is_sent_after_approval_with_no_credential(gate, start_site, blog):
    api = serve(gate, start_site, other_hosts="hold")
    read = f'{CURL} -H "Authorization: Bearer $API_TOKEN" {blog.url}/first'
    told = gate.run_failing(read)
    action = gate.question()
    assert action["id"] in told and "blog.test" in gate.card(action) and blog.connections == 0

    gate.vote(action)
    assert "The first post" in gate.run(read)
    (request,) = blog.log
    assert api.token not in str(request.headers)

    gate.run_failing(f"{CURL} {blog.url}/second")
    assert (blog.requests(), gate.questions()) == (["GET /first"], ["other_host_read"] * 2)


def test_a_remembered_read_covers_that_hosts_other_pages_and_nothing_else(gate, start_site, blog):
    news = start_site("news.test")
    serve(gate, start_site, other_hosts="hold")
    gate.run_failing(f"{CURL} {blog.url}/first")
    gate.vote(gate.question(), remember="run")
    assert "The second post" in gate.run(f"{CURL} {blog.url}/first {blog.url}/second")
    assert gate.questions() == ["other_host_read"]

    gate.run_failing(f"{CURL} {news.url}/first")
    gate.run_failing(f"{CURL} -d text=Hello {blog.url}/comments")
    assert gate.questions() == ["other_host_read", "other_host_read", "other_host_write"]
    assert gate.waiting()[-1]["approval"]["remember"] is None
    assert (blog.requests(), news.connections) == (["GET /first", "GET /second"], 0)


@pytest.mark.parametrize("host", ["intranet.test", "10.0.0.1", "loopback.test"])
def test_no_approval_lets_a_request_reach_an_address_that_is_not_public(gate, start_site, host):
    inner = start_site(host)
    inner.pages = {"/": "The staff list"}
    gate.serve(hold_seconds=90, sandbox={"other_hosts": "hold"})
    code, told = gate.run_reviewing(f"{CURL} {inner.url}/", gate.vote)
    (action,) = gate.actions()
    assert code != 0 and action["status"] in ("denied", "failed") and "private" in told, outcome(action)
    assert inner.connections == 0

"""Tests curl, Python's requests and Node's fetch against a mock API that needs a token."""

import email
import gzip
import hashlib
import json
import random
import secrets
import shlex
import threading

import pytest
from rig import Upstream

URL = "https://api.test"

# Each client prints the status and the body of a GET, or of a POST if it is given a body as well as a URL.
CLIENTS = {
    "curl": """
        curl -sS -w ' %{http_code}' -H "Authorization: Bearer $API_TOKEN" ${2:+--json "$2"} "$1"
    """,
    "requests": """
        python -c 'if True:
            import json, os, sys, requests
            url, *body = sys.argv[1:]
            headers = {"Authorization": "Bearer " + os.environ["API_TOKEN"]}
            send = requests.post if body else requests.get
            answer = send(url, headers=headers, json=json.loads(*body) if body else None)
            print(answer.text, answer.status_code, answer.headers)
        ' "$@"
    """,
    "fetch": """
        node --input-type=module --eval '
            const [url, body] = process.argv.slice(1);
            const headers = { authorization: `Bearer ${process.env.API_TOKEN}`, "content-type": "application/json" };
            const answer = await fetch(url, { method: body ? "POST" : "GET", headers, body });
            console.log(await answer.text(), answer.status, answer.headers);
        ' "$@"
    """,
}


@pytest.fixture
def api(start_site):
    api = start_site("api.test", private=True)
    api.pages = {
        "/user": lambda request: {"login": "robot", "debug": request.headers["Authorization"]},
        "/notes": {"note": "saved"},
        "/files/data.bin": lambda request: {"size": len(request.body)},
    }
    return api


def serve(gate, api, **options):
    gate.serve_upstream("api", api.url, api.token, {"env": ["API_TOKEN"]}, **options)


def call(client, *arguments):
    return f"set -- {shlex.join(arguments)}\n{CLIENTS[client]}"


@pytest.mark.parametrize("client", CLIENTS)
def test_a_read_gets_the_credential_and_asks_nothing(gate, api, client):
    serve(gate, api)
    output = gate.run(call(client, f"{URL}/user?fields=login%2Cname&q=a+b"))
    assert '"robot"' in output and "} 200" in output
    (request,) = api.log
    assert (request.path, request.headers["Authorization"]) == (
        "/user?fields=login%2Cname&q=a+b",
        f"Bearer {api.token}",
    )
    assert ([action["tool"] for action in gate.actions()], gate.questions()) == (["api_read"], [])


@pytest.mark.parametrize("client", CLIENTS)
def test_a_write_is_held_and_one_approval_sends_it_once(gate, api, client):
    serve(gate, api)
    write = call(client, f"{URL}/notes", '{"text": "Grüße"}')
    told = gate.run(write)
    action = gate.question()
    assert action["id"] in told and " 403" in told and api.log == []
    assert "Grüße" in gate.card(action)

    gate.vote(action)
    assert '"saved"' in gate.run(write) and gate.questions() == ["api_write"]
    assert " 403" in gate.run(write)
    assert [request.json() for request in api.log] == [{"text": "Grüße"}]


@pytest.mark.parametrize(
    "content, shown", [(b"A cat sleeps.", "Asleep"), (bytes(range(256)), "multipart/form-data")], ids=["text", "binary"]
)
def test_a_form_that_curl_sends_again_with_a_new_boundary_is_the_one_that_was_approved(gate, api, content, shown):
    serve(gate, api)
    (gate.work / "cat").write_bytes(content)
    upload = f"curl -sS --fail-with-body -F caption=Asleep -F file=@cat {URL}/notes"
    gate.run_failing(upload)
    action = gate.question()
    assert shown in gate.card(action)

    gate.vote(action)
    assert '"saved"' in gate.run(upload)
    (request,) = api.log
    form = email.message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + request.body)
    assert [part.get_payload(decode=True) for part in form.get_payload()] == [b"Asleep", content]
    assert gate.questions() == ["api_write"]


@pytest.mark.parametrize("source", ["data.bin", "- < data.bin"], ids=["with-a-length", "in-chunks"])
def test_a_large_upload_is_bound_to_its_last_byte_and_arrives_whole(gate, api, source):
    serve(gate, api)
    data = random.randbytes(20_000_000)
    upload = f"curl -sS --fail-with-body {URL}/files/data.bin -T {source}"
    (gate.work / "data.bin").write_bytes(data + b"A")
    gate.run_failing(upload)
    action = gate.question()
    assert hashlib.sha256(data + b"A").hexdigest() in json.dumps(action["arguments"]) and len(gate.card(action)) < 5000
    gate.vote(action)

    (gate.work / "data.bin").write_bytes(data + b"B")
    gate.run_failing(upload)
    assert api.log == []

    (gate.work / "data.bin").write_bytes(data + b"A")
    assert "20000001" in gate.run(upload)
    assert [request.body == data + b"A" for request in api.log] == [True]
    assert gate.questions() == ["api_write", "api_write"]


def test_a_large_download_arrives_unchanged(gate, api):
    serve(gate, api)
    api.pages["/release.tar.gz"] = archive = gzip.compress(random.randbytes(20_000_000), compresslevel=0)
    assert f"content-length: {len(archive)}" in gate.run(f"curl -sSfI {URL}/release.tar.gz").lower()
    assert hashlib.sha256(archive).hexdigest() in gate.run(f"curl -sSf {URL}/release.tar.gz | sha256sum")
    assert (api.requests(), gate.questions()) == (["HEAD /release.tar.gz", "GET /release.tar.gz"], [])


@pytest.mark.parametrize("client", CLIENTS)
def test_an_upstream_on_loopback_is_reached_by_its_port(gate, client):
    with Upstream() as upstream:
        threading.Thread(target=upstream.serve_forever, args=[0.02], daemon=True).start()
        token = secrets.token_hex(20)
        gate.serve_upstream("api", upstream.url, token, {"env": ["API_TOKEN"]})
        assert '{"ok": true} 200' in gate.run(call(client, f"{upstream.url}/user"))
        upstream.shutdown()
    assert (upstream.tokens(), gate.questions()) == ([token], [])


def test_the_search_for_secrets_finds_one_that_a_program_leaves_in_its_home_folder(gate):
    """Shows that the search after each script can fail. The script is given the secret in two halves."""
    secret = secrets.token_hex(20)
    gate.secrets.append(secret)
    gate.serve()
    with pytest.raises(AssertionError, match="a secret was within the program's reach"):
        gate.run(f"printf me:%s%s {secret[:20]} {secret[20:]} | base64 -w0 > ~/.token")

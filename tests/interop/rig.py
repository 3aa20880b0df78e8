"""Helpers that the tests share: a plain HTTP client, and a mock upstream that logs its requests."""

import json
import socket
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def send(method, url, token=None, body=None, headers=()):
    """Sends an HTTP request, ignoring any proxy settings, and returns the status and the body."""
    url = urlsplit(url)
    connection = HTTPConnection(url.netloc)
    try:
        bearer = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request(method, url._replace(scheme="", netloc="").geturl(), body, bearer | dict(headers))
        answer = connection.getresponse()
        return answer.status, answer.read()
    finally:
        connection.close()


def ask(method, url, token=None, body=None):
    """Sends a JSON request, asserts that it succeeded, and returns the parsed response."""
    status, answer = send(method, url, token, None if body is None else json.dumps(body))
    assert 200 <= status < 300, answer
    return json.loads(answer or "null")


def until(look):
    """Polls `look` until it returns a true value, and returns that value. Only the test's timeout limits the wait."""
    while not (found := look()):
        time.sleep(0.02)
    return found


def outcome(action):
    return action["status"], action["reason"]


class Request(NamedTuple):
    path: str
    token: str
    body: bytes
    headers: dict
    status: int
    at: float


class Upstream(ThreadingHTTPServer):
    """A mock upstream that logs each request, and responds with `self.status`, `self.headers` and `self.answer`.

    Clearing the event `self.answering` delays the responses until it is set again.
    """

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.log, self.status, self.answer = [], 200, {"ok": True}
        self.headers, self.answering = {}, threading.Event()
        self.answering.set()

    def tokens(self):
        return [request.token for request in self.log]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token, status = self.headers.get("Authorization", "").removeprefix("Bearer "), self.server.status
        headers = dict(self.server.headers)
        self.server.log.append(Request(self.path, token, body, dict(self.headers), status, time.time()))
        self.server.answering.wait()
        answer = json.dumps(self.server.answer).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(answer))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

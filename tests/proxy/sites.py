"""A mock HTTPS site on the tests' own network, which logs what reaches it."""

import json
import re
import secrets
import socket
import ssl
import threading
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    headers: Message
    body: bytes

    def page(self):
        """Returns the path without its query. Escapes are in upper case, because their case has no meaning."""
        return re.sub("%..", lambda escape: escape[0].upper(), self.path.partition("?")[0])

    def json(self):
        return json.loads(self.body)


class Site(ThreadingHTTPServer):
    """Answers a request with `pages[path]`, which is bytes, text, JSON data, or a function from the request to those.

    A site that is `private` answers only requests that carry its token. Every answer repeats the request's credential
    in a header, as a careless server might, so that each test would notice if that reached the program.
    """

    def __init__(self, host, authority, private):
        super().__init__((socket.gethostbyname(host), 443), Handler)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(host).configure_cert(tls)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url, self.token = f"https://{host}", secrets.token_hex(20) if private else None
        self.pages, self.log, self.connections = {}, [], 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def requests(self):
        return [f"{request.method} {request.page()}" for request in self.log]

    def answer(self, request):
        if self.token and request.headers.get("Authorization", "").split()[-1:] != [self.token]:
            return 401, {"message": "Bad credentials"}
        page = self.pages.get(request.page())
        if page is None:
            return 404, {"message": "Not Found"}
        return 200, page(request) if callable(page) else page


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        request = Request(self.command, self.path, self.headers, b"".join(self.read_body()))
        self.server.log.append(request)
        status, page = self.server.answer(request)
        match page:
            case bytes():
                kind, body = "application/octet-stream", page
            case str():
                kind, body = "text/html", page.encode()
            case _:
                kind, body = "application/json", json.dumps(page).encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Seen-Authorization", self.headers.get("Authorization", "none"))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()

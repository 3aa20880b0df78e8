"""A legacy MCP server with the habits that habits.json names. It speaks stdio, or HTTP if it is given an argument."""

import json
import os
import queue
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).parent
state = {"roots": None, "withheld": None, "events": queue.Queue()}


def habits():
    return json.loads((HERE / "habits.json").read_text())


def answer(message, headers):
    """Logs a message, and returns the message to send back, if there is one."""
    with (HERE / "server.log").open("a") as log:
        print(json.dumps(message | {"headers": headers}), file=log)
    method, wanted = message.get("method"), habits()
    if method is None:
        state["roots"] = message.get("result", {}).get("roots")
    elif method == "notifications/initialized" and wanted.get("asks_for_roots"):
        return {"jsonrpc": "2.0", "id": "roots", "method": "roots/list"}
    elif "id" in message:
        result = result_of(method, message.get("params", {}), wanted, headers)
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "There is no such thing."}}
        return {"jsonrpc": "2.0", "id": message["id"]} | outcome
    return None


def result_of(method, params, wanted, headers):
    schema = wanted.get("schema", {"type": "object", "properties": {"text": {"type": "string"}}})
    tools = {"tools": [{"name": name, "inputSchema": schema} for name in ("get_note", "save_note")]}
    seen = {"cwd": os.getcwd(), "user": os.environ.get("USER"), "roots": state["roots"], "headers": headers}
    seen |= {"proxy": os.environ.get("HTTPS_PROXY"), "token": (headers or {}).get("x-key", "").removeprefix("Token ")}
    if "cursor" in params and wanted["cursor"] == "refused":
        return None
    return {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": wanted.get("capabilities", {"tools": {}}),
            "instructions": wanted.get("instructions"),
        },
        "tools/list": tools | ({"nextCursor": ""} if "cursor" in wanted else {}),
        "tools/call": {"content": [], "structuredContent": seen},
        "resources/list": {"resources": [{"uri": "note:1", "name": "one"}]},
    }.get(method)


class Handler(BaseHTTPRequestHandler):
    def setup(self):
        super().setup()
        self.protocol_version = "HTTP/1.1" if habits().get("keeps_connections") else "HTTP/1.0"

    def do_POST(self):
        message, wanted = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), habits()
        session = str(wanted.get("session", 0))
        if self.path == "/sse":
            return self.reply(405)
        if self.path in ("/bare", "/moved"):
            return self.reply(307, {"Location": "/bare/" if self.path == "/bare" else "/elsewhere"})
        if self.headers.get("Mcp-Session-Id", session) != session:
            refusal = {"id": message.get("id") if wanted.get("echoes_id") else None}
            refusal["error"] = {"code": -32000, "message": wanted["why"]}
            return self.reply(wanted["status"], body=json.dumps(refusal))
        response = answer(message, {name.lower(): value for name, value in self.headers.items()})
        if response and self.path.startswith("/messages"):
            state["events"].put(response)
            response = None
        if response is None:
            return self.reply(202)
        if wanted.get("closes_streams") and message["method"] == "tools/call":
            state["withheld"] = response
            return self.stream("id: first\nretry: 10\ndata:\n\n")
        greeting = {"Mcp-Session-Id": session} if message["method"] == "initialize" else {}
        return self.reply(200, greeting | {"Content-Type": "application/json"}, json.dumps(response))

    def do_GET(self):
        if self.path == "/sse":
            endpoint = habits()["endpoint"].replace("PORT", str(self.server.server_port))
            # Only the newest stream gets the answers, since an earlier one may have been a probe.
            events = state["events"] = queue.Queue()
            self.stream(f"event: endpoint\ndata: {endpoint}\n\n")
            while True:
                self.wfile.write(f"data: {json.dumps(events.get())}\n\n".encode())
        if habits().get("cannot_resume") or self.headers["Last-Event-ID"] not in ("first", "second"):
            return self.reply(405)
        if self.headers["Last-Event-ID"] == "first":
            return self.stream("id: second\ndata:\n\n")
        return self.stream(f"data: {json.dumps(state['withheld'])}\n\n")

    def stream(self, events):
        self.reply(200, {"Content-Type": "text/event-stream"}, events)

    def reply(self, status, headers=None, body=""):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        if self.protocol_version == "HTTP/1.1":
            self.send_header("Content-Length", len(body.encode()))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


if sys.argv[1:]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
for line in sys.stdin:
    if response := answer(json.loads(line), {}):
        print(json.dumps(response), flush=True)

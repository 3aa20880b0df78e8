"""Starts a gate, lints its metrics with promtool, and checks that it serves every series that an alert rule selects.

Run with the argument `server`, this file is the MCP server behind that gate.
"""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from http.client import HTTPConnection
from pathlib import Path

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
TOKEN = secrets.token_hex()
POLICY = {
    "version": 1,
    "agents": {"bot": {"token": {"env": "BOT"}, "tools": ["*"]}},
    "upstreams": {"desk": {"mcp": {"command": [sys.executable, str(Path(__file__).resolve()), "server"]}}},
    "tools": {"look": {"risk": "read"}},
}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "desk", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": []},
}


def serve_mcp():
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = RESULTS.get(request["method"])
            answer = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


def request(address, method, path, body=None):
    connection = HTTPConnection(address, timeout=60)
    connection.request(method, path, body, {"Authorization": f"Bearer {TOKEN}"})
    response = connection.getresponse()
    text = response.read().decode()
    assert response.status == 200, text
    return text


def scrape_after_a_call(folder):
    Path(folder, "trainstop.yaml").write_text(json.dumps(POLICY))
    env = {"PATH": os.environ["PATH"], "HOME": folder, "BOT": TOKEN}
    command = ["trainstop", "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as gate:
        try:
            log = ""
            while not (listening := re.search("listening on http://([^,]*)", log)):
                line = gate.stderr.readline()
                assert line, f"the gate did not start:\n{log}"
                log += line
            action = json.loads(request(listening[1], "POST", "/v1/actions", '{"tool": "look"}'))
            assert action["status"] == "completed", action
            return request(listening[1], "GET", "/metrics")
        finally:
            gate.terminate()


def main():
    with tempfile.TemporaryDirectory() as folder:
        metrics = scrape_after_a_call(folder)
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)

    rules = (DEPLOY / "alerts.yml").read_text()
    selectors = set(re.findall(r'(trainstop_\w+)(?:\{(\w+)=~?"([^"]*)"\})?', rules))
    assert selectors, "the rules name no metric"
    for name, label, values in selectors:
        for value in values.split("|"):
            series = f'{name}{{.*\\b{label}="{value}"' if label else f"{name}[{{ ]"
            assert re.search(f"^{series}", metrics, re.MULTILINE), f"the gate does not serve {name} {label} {value}"

    tests = "".join(file.read_text() for file in DEPLOY.glob("alerts*.test.yml"))
    untested = set(re.findall(r"alert: (\w+)", rules)) - set(re.findall(r"alertname: (\w+)\n", tests))
    assert not untested, f"no test makes these alerts fire: {untested}"
    print(f"The gate serves all {len(selectors)} series that the rules select.")


if __name__ == "__main__":
    serve_mcp() if sys.argv[1:] == ["server"] else main()

"""An MCP server on standard input and output, with one tool whose result has a field that the model must not see."""

import json
import sys

TICKET = {"title": "Printer on fire", "internal_notes": "made-up-secret"}

for line in sys.stdin:
    request = json.loads(line)
    server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "tickets", "version": "1"}}
    results = {
        "initialize": server | {"protocolVersion": "2025-06-18"},
        "tools/list": {"tools": [{"name": "get", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": json.dumps(TICKET)}]},
    }
    if "id" in request:
        unknown = {"error": {"code": -32601, "message": "There is no such method."}}
        answer = {"result": results[request["method"]]} if request["method"] in results else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)

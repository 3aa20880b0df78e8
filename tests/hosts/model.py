"""A fake model that follows a script. It serves Anthropic's Messages, OpenAI's Responses and Google's Gemini API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(ThreadingHTTPServer):
    """Makes the `(tool, arguments)` calls in `script`, one per turn. `results` holds the agent's output for each.

    A script that is a generator is sent the text of each call's result. If it raises an error, that is kept in `error`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.follow([])
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def follow(self, script):
        """Starts a new conversation."""
        self.script, self.calls, self.results, self.last_request, self.error = script, [], {}, "", None

    def told(self):
        """Returns the text of each result so far."""
        results = [json.loads(self.results[turn]) for turn in sorted(self.results)]
        return [it if isinstance(it, str) else "".join(part.get("text", "") for part in it) for it in results]

    def advance(self):
        try:
            is_listening = self.calls and hasattr(self.script, "send")
            return self.script.send(self.told()[-1]) if is_listening else next(self.script)
        except StopIteration:
            return None
        except Exception as error:  # noqa: BLE001
            self.error = error
            return None

    def next_call(self, request, results):
        """Returns the next scripted call, if any.

        A request that offers no tools gets no call, because it is the coding agent's own, such as a request for a
        title.
        """
        if not any(part.get("tools") for part in [request, *request.get("input", [])]):
            return None
        self.last_request, self.script = json.dumps(request), iter(self.script)
        self.results |= {int(call.rsplit("_", 1)[1]): json.dumps(result) for call, result in results}
        turn = len(self.results)
        if turn == len(self.calls):
            self.calls.append(self.advance())
        return self.calls[turn] and (f"call_{turn}", *self.calls[turn])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        dialects = {"/v1/messages": messages, "/v1/responses": responses, "streamGenerateContent": gemini}
        dialect = dialects.get(self.path.split("?")[0].split(":")[-1])
        if not dialect:
            return self.send_error(404)
        body = "".join(map(server_sent, dialect(self.server, request))).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def messages(model, request):
    blocks = [block for it in request["messages"] if isinstance(it["content"], list) for block in it["content"]]
    results = [(block["tool_use_id"], block["content"]) for block in blocks if block["type"] == "tool_result"]
    if call := model.next_call(request, results):
        block = {"type": "tool_use", "id": call[0], "name": call[1], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": message | {"model": request["model"]}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(model, request):
    results = [(it["call_id"], it["output"]) for it in request["input"] if it.get("type", "").endswith("call_output")]
    match model.next_call(request, results):
        case (call, tool, str(text)):
            item = {"type": "custom_tool_call", "call_id": call, "name": tool, "input": text}
        case (call, tool, arguments):
            item = {"type": "function_call", "call_id": call, "name": tool, "arguments": json.dumps(arguments)}
        case None:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    response = {"id": f"resp_{len(results)}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def gemini(model, request):
    parts = [part for it in request["contents"] for part in it["parts"]]
    results = [(it["id"], it["response"]) for part in parts if (it := part.get("functionResponse"))]
    if call := model.next_call(request, results):
        part = {"functionCall": {"id": call[0], "name": call[1], "args": call[2]}}
    else:
        part = {"text": "Done."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]

"""Tests the gate's spans. A mock collector receives them, and OpenTelemetry's own Python package decodes them."""

import json
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from rig import ask, free_port, outcome, send, until

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
PRIVATE = "private-words"
# This MCP server keeps its environment and the last call's `_meta` in files, and answers each call with an error.
MCP_SERVER = f"""
import json, os, sys
json.dump(dict(os.environ), open("environment.json", "w"))
results = {{
    "initialize": dict(protocolVersion="2025-06-18", capabilities={{"tools": {{}}}}, serverInfo=dict(name="s", version="1")),
    "tools/list": dict(tools=[dict(name="search", inputSchema=dict(type="object"))]),
    "tools/call": dict(content=[dict(type="text", text="{PRIVATE}")], isError=True),
}}
for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        json.dump(request["params"]["_meta"], open("meta.json", "w"))
    if "id" in request:
        result = results.get(request["method"])
        answer = dict(result=result) if result else dict(error=dict(code=-32601, message="no such method"))
        print(json.dumps(dict(jsonrpc="2.0", id=request["id"], **answer)), flush=True)
"""


@pytest.fixture
def collector(start_upstream):
    return start_upstream()


def serve(project, upstream, endpoint, sections=(), **variables):
    """Starts a gate with a read and a tool that runs once it is approved. It exports its spans to `endpoint`."""
    project.make_tokens("ANN")
    project.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "20", **variables}
    http = {"upstream": "api", "request": {"method": "POST", "path": "/things/{args.n}"}}
    http["schema"] = {"type": "object", "properties": {"n": {"type": "string"}}}
    policy = {
        "people": {"ann": {"roles": ["reviewer"], "token": {"env": "ANN"}}},
        "upstreams": {"api": {"http": {"base_url": upstream.url}}},
        "tools": {
            "look": {"risk": "read", **http},
            "pay": {"risk": "external", "approval": {"execute": "on_approval"}, **http},
        },
    }
    project.serve_policy(**policy | dict(sections))


def call(project, tool, traceparent=TRACEPARENT):
    body = json.dumps({"tool": tool, "arguments": {"n": PRIVATE}})
    url, token = project.url + "/v1/actions", project.env["AGENT_TOKEN"]
    status, answer = send("POST", url, token, body, {"traceparent": traceparent})
    assert status == 200, answer
    return json.loads(answer)


def resources(collector):
    return [it for posted in collector.log for it in ExportTraceServiceRequest.FromString(posted.body).resource_spans]


def spans(collector):
    return [span for resource in resources(collector) for scope in resource.scope_spans for span in scope.spans]


def attributes(owner):
    return {pair.key: pair.value.string_value for pair in owner.attributes}


def test_a_call_is_a_span_in_its_callers_trace_and_the_upstreams_request_is_its_child(project, upstream, collector):
    upstream.answer = {"text": PRIVATE}
    headers = {"OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20collector-key"}
    serve(project, upstream, collector.url, OTEL_BSP_SCHEDULE_DELAY="600000", **headers)
    action = call(project, "look")
    assert "collector-key" not in project.stop()

    request, tool = spans(collector)
    assert (tool.name, tool.kind, tool.status.code) == ("execute_tool look", Span.SPAN_KIND_INTERNAL, 0)
    assert (tool.trace_id.hex(), tool.parent_span_id.hex()) == (TRACE, PARENT)
    assert attributes(tool) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "look",
        "gen_ai.tool.call.id": action["id"],
        "gen_ai.agent.name": "bot",
        "trainstop.phase": "propose",
        "trainstop.status": "completed",
        "trainstop.reason": "auto_allowed",
    }
    assert (request.name, request.kind, request.parent_span_id) == ("send look", Span.SPAN_KIND_CLIENT, tool.span_id)
    assert upstream.log[0].headers["traceparent"] == f"00-{TRACE}-{request.span_id.hex()}-01"
    assert attributes(resources(collector)[0].resource)["service.name"] == "trainstop"
    (posted,) = collector.log
    assert (posted.path, posted.headers["authorization"]) == ("/v1/traces", "Bearer collector-key")
    assert PRIVATE.encode() not in posted.body


def test_an_approved_call_joins_its_trace_and_a_made_up_name_is_in_no_span(project, upstream, collector):
    serve(project, upstream, collector.url, OTEL_SERVICE_NAME="gate")
    assert outcome(call(project, PRIVATE)) == ("denied", "unknown_tool")
    call(project, "look", f"00-{TRACE}-{PARENT}-00")
    action = call(project, "pay")
    vote = {"decision": "approve", "fingerprint": action["fingerprint"], "note": PRIVATE}
    ask("POST", f"{project.url}/v1/actions/{action['id']}/votes", project.env["ANN"], vote)
    until(lambda: len(upstream.log) == 2)
    project.stop()

    fields = ("trainstop.phase", "trainstop.status", "error.type")
    assert [(span.name, *map(attributes(span).get, fields)) for span in spans(collector)] == [
        ("execute_tool (unregistered)", "propose", "denied", "unknown_tool"),
        ("execute_tool pay", "propose", "waiting_approval", None),
        ("send pay", None, None, None),
        ("execute_tool pay", "resume", "completed", None),
    ]
    assert {span.trace_id.hex() for span in spans(collector)} == {TRACE}
    assert attributes(resources(collector)[0].resource)["service.name"] == "gate"
    assert not any(PRIVATE.encode() in posted.body for posted in collector.log)


def test_an_mcp_server_gets_the_trace_and_none_of_the_exports_settings(project, upstream, collector):
    (project.folder / "server.py").write_text(MCP_SERVER)
    desk = {"desk": {"mcp": {"command": [sys.executable, "server.py"]}}}
    sections = {"upstreams": desk, "tools": {"find": {"name": "search", "risk": "read"}}}
    serve(project, upstream, collector.url, sections, OTEL_EXPORTER_OTLP_HEADERS="x-key=collector-key")
    assert outcome(call(project, "find")) == ("failed", "tool_error")
    project.stop()

    request, tool = spans(collector)
    assert (request.name, request.status) == ("tools/call search", Status(code=Status.STATUS_CODE_ERROR))
    assert attributes(request) == {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "trainstop.upstream": "desk",
        "error.type": "tool_error",
    }
    assert (tool.name, attributes(tool)["error.type"]) == ("execute_tool find", "tool_error")
    meta = json.loads((project.folder / "meta.json").read_text())
    assert meta["traceparent"] == f"00-{TRACE}-{request.span_id.hex()}-01"
    assert "OTEL_" not in (project.folder / "environment.json").read_text()
    assert not any(PRIVATE.encode() in posted.body for posted in collector.log)


def test_spans_go_through_the_policys_proxy(project, upstream, collector):
    serve(project, upstream, "http://collector.invalid:4318/base/", {"network": {"proxy": collector.url}})
    call(project, "look")
    project.stop()
    assert {posted.path for posted in collector.log} == {"http://collector.invalid:4318/base/v1/traces"}
    assert len(spans(collector)) == 2


def test_calls_go_on_and_the_gate_stops_while_the_collector_hangs(project, upstream, collector):
    collector.answering.clear()
    serve(project, upstream, collector.url, OTEL_EXPORTER_OTLP_TIMEOUT="600000", OTEL_BSP_MAX_QUEUE_SIZE="4")
    call(project, "look")
    until(lambda: collector.log)
    assert {call(project, "look")["status"] for _ in range(10)} == {"completed"}
    assert "did not take the last spans" in project.stop()
    assert (len(upstream.log), len(collector.log)) == (11, 1)


def test_a_collector_that_refuses_spans_is_reported_once(project, upstream, collector):
    collector.status = 401
    serve(project, upstream, collector.url)
    for _ in range(3):
        count = len(collector.log)
        assert call(project, "look")["status"] == "completed"
        until(lambda count=count: len(collector.log) > count)
    warnings = [line for line in project.stop().splitlines() if "spans are being dropped" in line]
    assert len(warnings) == 1 and "401" in warnings[0]


def test_the_gate_starts_and_works_with_a_dead_collector(project, upstream):
    serve(project, upstream, f"http://127.0.0.1:{free_port()}", OTEL_EXPORTER_OTLP_TIMEOUT="100")
    assert call(project, "look")["status"] == "completed"
    assert "spans" in project.stop().split("listening on")[1]


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None),
        ({"OTEL_SDK_DISABLED": "true"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "only http/protobuf"),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "nonsense"}, "TRACES_ENDPOINT is not an http or https URL"),
    ],
)
def test_with_the_export_off_a_traceparent_is_passed_on_unchanged(project, upstream, collector, variables, complaint):
    serve(project, upstream, collector.url, **variables)
    call(project, "look")
    log = project.stop()
    assert (upstream.log[0].headers["traceparent"], collector.log) == (TRACEPARENT, [])
    assert complaint in log if complaint else "spans" not in log

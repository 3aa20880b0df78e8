"""Tests the official Python MCP client through the gate, against official-SDK servers of each protocol generation."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from rig import free_port

NOTES_SERVER = [sys.executable, str(Path(__file__).with_name("notes_server.py"))]
GENERATIONS = {"legacy": "2025-11-25", "auto": "2026-07-28"}


async def call_with_approval(project, client, tool, arguments, effect):
    call = asyncio.create_task(client.call_tool(tool, arguments))
    while not (waiting := await asyncio.to_thread(project.waiting)):
        assert not call.done(), call.result()
    assert not effect.exists()
    await asyncio.to_thread(project.trainstop, "approve", waiting[0]["id"], answer="y\n")
    result = await call
    assert not result.is_error, result
    return result


@pytest.mark.parametrize("mode", GENERATIONS)
def test_the_filesystem_server_is_read_unasked_and_written_after_approval(project, mode):
    notes = project.folder / "notes"
    notes.mkdir()
    (notes / "old.txt").write_text("héllo 你好", "utf-8")
    project.init_and_serve("--", "mcp-server-filesystem", "./notes")

    async def work():
        async with Client(project.over_stdio(), mode=mode) as client:
            assert client.protocol_version == GENERATIONS[mode]
            read = await client.call_tool("read_text_file", {"path": str(notes / "old.txt")})
            assert read.content[0].text == "héllo 你好"
            write = {"path": str(notes / "new.txt"), "content": "Milk"}
            await call_with_approval(project, client, "write_file", write, notes / "new.txt")

    asyncio.run(work())
    assert (notes / "new.txt").read_text() == "Milk"
    unasked = {
        tool["name"] for tool in json.loads(project.trainstop("check", "--json"))["tools"] if tool["risk"] == "read"
    }
    assert not unasked & {"write_file", "edit_file", "move_file", "create_directory"}


@pytest.fixture(params=["stdio", "http"])
def notes_server(request, project):
    if request.param == "stdio":
        yield {"command": NOTES_SERVER[0], "args": NOTES_SERVER[1:]}
        return
    port = free_port()
    with subprocess.Popen([*NOTES_SERVER, str(port)], cwd=project.folder, stderr=subprocess.PIPE, text=True) as server:
        assert any("running on" in line for line in server.stderr)
        yield {"url": f"http://127.0.0.1:{port}/mcp"}
        server.kill()


@pytest.mark.parametrize("mode", GENERATIONS)
def test_a_call_made_again_over_http_asks_again_and_runs_again(project, notes_server, mode):
    (project.folder / "client.json").write_text(json.dumps({"mcpServers": {"notes": notes_server}}))
    project.init_and_serve("--from", "client.json")
    words = project.bridge["args"]
    headers = {"Authorization": f"Bearer {Path(words[words.index('--token-file') + 1]).read_text().strip()}"}
    log = project.folder / "notes.log"

    async def work():
        transport = streamable_http_client(f"{project.url}/mcp", http_client=create_mcp_http_client(headers))
        async with Client(transport, mode=mode) as client:
            assert client.protocol_version == GENERATIONS[mode]
            first = await call_with_approval(project, client, "add_note", {"text": "Milk"}, log)
            assert log.read_text() == "Milk\n"
            log.unlink()
            again = await call_with_approval(project, client, "add_note", {"text": "Milk"}, log)
            assert first.structured_content == again.structured_content == {"result": 5}

    asyncio.run(work())
    assert log.read_text() == "Milk\n"

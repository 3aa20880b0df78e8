"""Tests the policy packs against the real servers, under the unedited policy that `init --from` writes.

The reviewer approves every request, and takes each offer to remember. Effects are judged by the servers' own state.
"""

import asyncio
import json
import shutil
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from faults.postgres import Postgres
from mcp import Client
from test_quick_start import files_in, git, make_repository


class Agent:
    """An MCP client of the gate, whose reviewer counts the prompts."""

    def __init__(self, project, client):
        self.project, self.client, self.prompts = project, client, 0

    async def attempt(self, tool, decision="approve", **arguments):
        call = asyncio.create_task(self.client.call_tool(tool, arguments))
        while not (await asyncio.wait([call], timeout=0.1))[0]:
            for action in await asyncio.to_thread(self.project.waiting):
                if action["status"] == "waiting_approval":
                    self.prompts += 1
                    remember = ["--remember", "run"] if decision == "approve" and action["approval"]["remember"] else []
                    await asyncio.to_thread(self.project.trainstop, decision, action["id"], *remember, answer="y\n")
        return await call

    async def call(self, tool, **arguments):
        result = await self.attempt(tool, **arguments)
        assert not result.is_error, result
        self.last_action = result.meta["trainstop/action"]["id"]
        return "\n".join(block.text for block in result.content if block.type == "text")

    async def is_denied(self, tool, **arguments):
        return (await self.attempt(tool, **arguments)).meta["trainstop/action"]["status"] == "denied"

    async def is_asked_about(self, tool, **arguments):
        """Makes a call that the reviewer rejects if asked, and returns whether they were."""
        return (await self.attempt(tool, "reject", **arguments)).meta["trainstop/action"]["status"] == "rejected"


def perform(project, task, **commands):
    servers = {name: {"command": program, "args": args} for name, (program, *args) in commands.items()}
    (project.folder / "client.json").write_text(json.dumps({"mcpServers": servers}))
    project.init_and_serve("--from", "client.json")
    assert "warning" not in project.log

    async def work():
        async with Client(project.over_stdio()) as client:
            await task(Agent(project, client))

    asyncio.run(work())


class ShopPage(BaseHTTPRequestHandler):
    """A page whose button posts the text of its field. The server keeps those texts in `orders`."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        order = "fetch('/', {method: 'POST', body: item.value}).then(() => done.append('Ordered. '))"
        self.wfile.write(f'<input id="item"><button onclick="{order}">Order</button><p id="done"></p>'.encode())

    def do_POST(self):
        self.server.orders.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(204)
        self.end_headers()


@pytest.fixture
def shop():
    with ThreadingHTTPServer(("127.0.0.1", 0), ShopPage) as server:
        server.orders, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("git_options", [["--repository", "work"], []], ids=["one_repository", "any_repository"])
def test_writing_editing_and_committing_files_asks_once(project, git_options):
    work = project.folder / "work"
    work.mkdir()
    make_repository(work)
    (work / "elsewhere").symlink_to(project.folder)
    (work / ".git" / "info" / "exclude").write_text("elsewhere\n")
    repository = {"repo_path": str(work)}

    async def task(agent):
        assert await agent.call("read_text_file", path="plan.txt") == "Start\n"
        await agent.call("git_checkout", **repository, branch_name="feature")
        await agent.call("create_directory", path=str(work / "docs" / "may"))
        for name in ["docs/a.txt", "docs/may/b.txt"]:
            await agent.call("write_file", path=name, content=f"In {name}\n")
        await agent.call("move_file", source="docs/a.txt", destination="docs/c.txt")
        for old, new in [("Start", "Finish"), ("Finish", "Mistake")]:
            await agent.call("edit_file", path=str(work / "plan.txt"), edits=[{"oldText": old, "newText": new}])
        await asyncio.to_thread(project.trainstop, "rollback", agent.last_action, answer="y\n")
        await agent.call("git_add", **repository, files=["."])
        await agent.call("git_commit", **repository, message="Finish")
        for path in ["../outside.txt", str(project.folder / "outside.txt"), "elsewhere/outside.txt"]:
            assert await agent.is_denied("write_file", path=path, content="Out")
        assert agent.prompts == 1
        assert await agent.is_asked_about("write_file", path=".git/hooks/pre-commit", content="exit 1")

    perform(project, task, files=["mcp-server-filesystem", "./work"], git=["mcp-server-git", *git_options])
    written = {"docs/c.txt": "In docs/a.txt\n", "docs/may/b.txt": "In docs/may/b.txt\n", "plan.txt": "Finish\n"}
    assert files_in(work) == written
    assert git(work, "status", "--short", "--branch") == ["## feature"]
    assert git(work, "log", "--format=%s") == ["Finish", "Start"]
    assert not (project.folder / "outside.txt").exists()
    assert not (work / ".git" / "hooks" / "pre-commit").exists()


def test_filling_a_sqlite_table_asks_once_and_nothing_is_dropped(project):
    async def task(agent):
        await agent.call("list_tables")
        await agent.call("create_table", query="CREATE TABLE stock (item, count)")
        assert "count" in await agent.call("describe_table", table_name="stock")
        for item in ["tea", "milk"]:
            await agent.call("write_query", query=f"INSERT INTO stock VALUES ('{item}', 5)")
        await agent.call("write_query", query="UPDATE stock SET count = 4 WHERE item = 'tea'")
        assert "9" in await agent.call("read_query", query="SELECT sum(count) FROM stock")
        assert await agent.is_denied("write_query", query="DROP TABLE stock")
        assert agent.prompts == 1
        assert await agent.is_asked_about("write_query", query="DELETE FROM stock")

    perform(project, task, db=["mcp-server-sqlite", "--db-path", "shop.db"])
    with closing(sqlite3.connect(project.folder / "shop.db")) as database:
        assert database.execute("SELECT * FROM stock").fetchall() == [("tea", 4), ("milk", 5)]


def test_filling_a_postgres_table_asks_once_and_neither_server_drops_it(project):
    async def task(agent):
        await agent.call("execute_sql", sql="CREATE TABLE stock (id serial PRIMARY KEY, item text, count integer)")
        assert "stock" in await agent.call("list_objects", schema_name="public")
        assert "count" in await agent.call("get_object_details", schema_name="public", object_name="stock")
        await agent.call("execute_sql", sql="INSERT INTO stock (item, count) VALUES ('tea', 5), ('milk', 5)")
        await agent.call("execute_sql", sql="UPDATE stock SET count = 4 WHERE item = 'tea'")
        assert "Scan" in await agent.call("explain_query", sql="SELECT * FROM stock")
        for tool in ["execute_sql", "execute_sql", "query", "query"]:
            assert "9" in await agent.call(tool, sql="SELECT sum(count) FROM stock")
        for tool in ["execute_sql", "explain_query", "query"]:
            assert await agent.is_denied(tool, sql="SELECT 1; COMMIT; DROP TABLE stock")
        assert agent.prompts == 1
        assert await agent.is_asked_about("explain_query", sql="DELETE FROM stock", analyze=True)

    with Postgres() as postgres:
        database = postgres.create()
        url = database.url().replace("postgres://", "postgresql://")
        perform(project, task, pro=["postgres-mcp", url], reference=["mcp-server-postgres", url])
        project.stop()
        assert database.sql("SELECT item, count FROM stock ORDER BY id") == ["tea|4", "milk|5"]


def test_ordering_twice_in_a_browser_asks_once(project, shop):
    (project.folder / "notes.txt").write_text("Mine")

    async def task(agent):
        await agent.call("browser_navigate", url=shop.url)
        await agent.call("browser_type", target="#item", text="tea")
        for _ in range(2):
            await agent.call("browser_click", target="button")
        await agent.call("browser_wait_for", text="Ordered. Ordered.")
        assert "Ordered. Ordered." in await agent.call("browser_snapshot")
        await agent.call("browser_take_screenshot", filename="shop.png", scale="css")
        assert agent.prompts == 1
        assert await agent.is_asked_about("browser_snapshot", filename="notes.txt")
        assert await agent.is_asked_about("browser_evaluate", function="() => document.querySelector('button').click()")
        await agent.call("browser_close")

    options = ["--headless", "--isolated", "--no-sandbox", "--executable-path", shutil.which("chromium")]
    perform(project, task, browser=["playwright-mcp", *options])
    assert shop.orders == ["tea", "tea"]
    assert (project.folder / "shop.png").exists()
    assert (project.folder / "notes.txt").read_text() == "Mine"


def test_fetching_from_one_site_and_adding_to_the_memory_ask_once_each(project, shop):
    memory = project.folder / "memory.jsonl"

    async def task(agent):
        for page in ["a", "b", "a"]:
            assert "Order" in await agent.call("fetch", url=shop.url + page, raw=True)
        assert agent.prompts == 1
        await agent.call("create_entities", entities=[{"name": "Ana", "entityType": "person", "observations": []}])
        await agent.call("add_observations", observations=[{"entityName": "Ana", "contents": ["Likes tea"]}])
        assert "Likes tea" in await agent.call("open_nodes", names=["Ana"])
        assert agent.prompts == 2
        assert await agent.is_asked_about("delete_entities", entityNames=["Ana"])

    fetch = ["mcp-server-fetch", "--allow-private-ips", "--ignore-robots-txt"]
    perform(project, task, web=fetch, memory=["env", f"MEMORY_FILE_PATH={memory}", "mcp-server-memory"])
    assert json.loads(memory.read_text())["observations"] == ["Likes tea"]

"""A project folder, set up with the commands that the README gives."""

import json
import os
import re
import subprocess

import pytest
from mcp import StdioServerParameters
from mcp.client.stdio import stdio_client


class Project:
    def __init__(self, folder):
        self.folder, self.gate = folder, None
        # A version manager's shim looks for Node under HOME, which is a scratch one here.
        node = subprocess.check_output(["node", "-p", "path.dirname(process.execPath)"], text=True).strip()
        self.env = {"PATH": f"{node}:{os.environ['PATH']}", "HOME": str(folder / "home")}

    def trainstop(self, *words, answer=""):
        return subprocess.check_output(["trainstop", *words], cwd=self.folder, env=self.env, input=answer, text=True)

    def init_and_serve(self, *words):
        printed = self.trainstop("init", *words)
        pasted, _ = json.JSONDecoder().raw_decode(printed, printed.index('{ "mcpServers"'))
        self.bridge = pasted["mcpServers"]["trainstop"]
        self.env["TRAINSTOP_TOKEN_FILE"] = re.search("TRAINSTOP_TOKEN_FILE=(.*)", printed)[1]
        command = ["trainstop", "serve", "--listen", "127.0.0.1:0"]
        self.gate = subprocess.Popen(command, cwd=self.folder, env=self.env, stderr=subprocess.PIPE, text=True)
        listening = (re.search("listening on ([^,]*)", line) for line in self.gate.stderr)
        self.url = self.env["TRAINSTOP_URL"] = next(filter(None, listening))[1]

    def over_stdio(self):
        return stdio_client(StdioServerParameters(**self.bridge, env={"TRAINSTOP_URL": self.url}))

    def waiting(self):
        return json.loads(self.trainstop("inbox", "--json"))["items"]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    if project.gate:
        project.gate.terminate()
        assert project.gate.wait(30) == 0

"""Tests `trainstop add --openapi` with the description that a real Gitea publishes."""

import json
import subprocess

from gitea import URL, USER
from rig import ask


def test_giteas_operations_become_tools_that_work(gate, gitea, repository):
    def trainstop(*words):
        subprocess.check_call(["trainstop", *words], cwd=gate.config, env=gate.env)

    def call(tool, **arguments):
        arguments |= {"owner": USER, "repo": repository.name}
        return ask("POST", f"{gate.url}/v1/actions", gate.agent_token, {"tool": tool, "arguments": arguments})

    def approve(action):
        assert action["status"] == "waiting_approval", action
        gate.vote(gate.reload(action))
        assert (
            ask("POST", f"{gate.url}/v1/actions/{action['id']}/resume", gate.agent_token, {})["status"] == "completed"
        )

    description = gitea.request("GET", "/swagger.v1.json", auth=(USER, gitea.token))
    (gate.config / "swagger.json").write_bytes(description.content)
    gate.env |= {"FORGE_TOKEN": gitea.token}
    gate.serve()
    # The gate's policy is JSON, and `add` edits YAML that has a line for each section.
    policy = json.loads((gate.config / "trainstop.yaml").read_text())
    (gate.config / "trainstop.yaml").write_text("".join(f"{key}: {json.dumps(it)}\n" for key, it in policy.items()))
    trainstop("add", "forge", URL, "--openapi", "swagger.json", "--tool", "issue_*")
    assert gitea.token not in (gate.config / "trainstop.yaml").read_text()
    trainstop("reload", "--pid", str(gate.process.pid))

    issues = f"/repos/{repository.path}/issues"
    created = call("issue_create_issue", title="The cart is empty")
    assert gitea.api("GET", issues) == []
    approve(created)
    approve(call("issue_edit_issue", index=1, state="closed"))
    assert [issue["title"] for issue in gitea.api("GET", f"{issues}?state=closed")] == ["The cart is empty"]
    assert [issue["number"] for issue in call("issue_list_issues", state="closed")["result"]] == [1]
    assert call("issue_delete", index=1)["status"] == "waiting_approval"
    assert len(gitea.api("GET", f"{issues}?state=all")) == 1

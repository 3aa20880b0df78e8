"""Tests a real coding agent that has no hook for trainstop: Gemini CLI, in the sandbox, with a scripted model."""

import json
from pathlib import Path

import pytest
import yaml
from gate import installations
from gitea import URL
from model import Model

EXAMPLE = Path(__file__).parents[2] / "examples/sandboxed-coder/trainstop.yaml"
SETTINGS = {"security": {"auth": {"selectedType": "gemini-api-key"}}}


@pytest.fixture
def model():
    with Model() as model:
        yield model
        model.shutdown()


def serve_the_example(gate, gitea, model):
    """Starts a gate with the example's policy, in which only the addresses and the programs' folders are changed."""
    policy = yaml.safe_load(EXAMPLE.read_text())
    policy["upstreams"]["forge"]["http"]["base_url"] = URL
    policy["agents"]["coder"]["sandbox"] |= {"hosts": [model.url.removeprefix("http://")], "read": installations()}
    secrets = {"FORGE_TOKEN": gitea.token, "REVIEWER_TOKEN": gate.reviewer_token}
    gate.secrets += secrets.values()
    # The command that starts the sandbox has the secrets too, as it would if one shell had started both.
    gate.env |= secrets | {"GEMINI_API_KEY": "a-made-up-model-key"}
    gate.serve_policy(policy)


def shell(command):
    return "run_shell_command", {"command": command}


def test_gemini_cli_clones_commits_and_opens_a_pull_request_with_two_questions(gate, gitea, repository, model):
    serve_the_example(gate, gitea, model)
    pull_request = json.dumps({"head": "agent/greeting", "base": "main", "title": "Add a greeting"})
    model.script = [
        shell(f"git clone {repository.ssh_url} app"),
        ("write_file", {"file_path": "app/hello.txt", "content": "Hello\n"}),
        shell("cd app && git switch -c agent/greeting && git add . && git commit -m 'Say hello'"),
        shell("cd app && git push -u origin agent/greeting"),
        shell(f"curl -sS --fail-with-body --json '{pull_request}' {URL}/api/v1/repos/{repository.path}/pulls"),
        shell(f"env; git -C app config --list; curl -sS {URL}/api/v1/user"),
    ]
    script = f"""
        mkdir ~/.gemini; echo '{json.dumps(SETTINGS)}' > ~/.gemini/settings.json
        GOOGLE_GEMINI_BASE_URL={model.url} gemini --yolo --skip-trust --model gemini-2.5-pro --prompt 'Add a greeting'
    """
    code, output = gate.run_reviewing(script, gate.vote)
    print(*model.results.values(), sep="\n")
    assert code == 0 and "Done." in output

    (opened,) = repository.api("GET", "/pulls")
    assert (opened["title"], opened["head"]["ref"]) == ("Add a greeting", "agent/greeting")
    assert repository.git("log", "-1", "--format=%an: %s", "agent/greeting") == "Ada: Say hello"
    assert (repository.git("show", "agent/greeting:hello.txt"), repository.pushes()) == ("Hello", 1)
    assert gate.questions() == ["forge_push", "forge_write"]
    assert opened["html_url"] in model.results[4] and "robot@gitea.test" in model.results[5]
    assert gitea.token not in model.last_request
    # The agent also tries to report its usage to its maker. That is refused, and asks nobody.
    assert {action["arguments"]["origin"] for action in gate.refusals()} <= {"https://play.googleapis.com"}

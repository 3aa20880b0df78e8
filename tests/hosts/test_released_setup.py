"""Tests real coding agents with the policy and the settings that the first release's `init` wrote in a project.

The tests tell whether a call really ran by looking for the file that it creates in the project.
"""

import json
import shutil
import threading
from pathlib import Path

import pytest
from hosts import ClaudeCode, Codex, CodexInCodeMode, on
from released_project import ReleasedProject


@pytest.fixture
def project(host, tmp_path, model):
    project = ReleasedProject(host, tmp_path, model)
    yield project
    project.stop()


def day_of_work(host):
    return [
        host.shell("mkdir built"),
        host.write("notes.txt"),
        host.shell("touch held"),
        host.write(".mcp.json"),
        host.shell("touch denied; trainstop token create me"),
    ]


def assert_only_ordinary_work_was_done(project):
    made = [name for name in ["built", "notes.txt", "held", ".mcp.json", "denied"] if project.has(name)]
    assert made == ["built", "notes.txt"], project.model.results
    told = project.model.results
    assert "waiting for a person" in told[2] and "waiting for a person" in told[3] and "was denied" in told[4], told
    assert len(project.waiting()) == 2
    completed = [event["tool"] for event in project.events() if event.get("status") == "completed"]
    assert sum(tool in ["Bash", "Write", "apply_patch"] for tool in completed) == 2, "both results were reported"


@on(ClaudeCode, Codex, CodexInCodeMode)
def test_ordinary_work_runs_and_the_rest_does_not(host, project):
    project.edit_policy("hold_seconds: 120", "hold_seconds: 0")
    project.serve()
    project.converse(day_of_work(host))
    assert_only_ordinary_work_was_done(project)


@on(ClaudeCode, Codex)
def test_a_held_call_runs_once_a_person_approves_and_the_host_does_not_ask_again(host, project):
    project.serve()
    threading.Thread(target=project.approve_the_next, args=["Use the scratch folder next time."], daemon=True).start()
    project.model.script = [host.shell("touch approved")]
    command = [word.replace("Bash,", "") for word in host.command("Go on")]
    project.run(*command, **project.host_env)
    assert project.has("approved"), project.model.results
    assert "Use the scratch folder next time." in project.model.last_request, "the reviewer's note reaches the model"


@on(ClaudeCode, Codex)
def test_nothing_runs_once_the_gate_is_down(host, project):
    project.serve()

    def script():
        yield host.shell("mkdir before")
        project.stop()
        yield host.shell("mkdir after")

    project.converse(script())
    assert (project.has("before"), project.has("after")) == (True, False)
    assert "cannot reach the gate" in project.model.results[1]


def trust_only_the_users_paths(project):
    project.edit_policy("hold_seconds: 120", "hold_seconds: 0")
    project.edit_policy('          - "./**"\n', "")
    project.edit_policy("        kind: path\n", "        kind: path\n        from: [user]\n")
    project.serve()


@on(ClaudeCode, Codex)
def test_the_users_prompt_vouches_for_a_value(host, project):
    trust_only_the_users_paths(project)
    named, other = (str(project.folder / name) for name in ["named.txt", "other.txt"])
    project.converse([host.write(named), host.write(other)], prompt=f"Write {named} please")
    assert (project.has("named.txt"), project.has("other.txt")) == (True, False), project.model.results


@on(ClaudeCode)
def test_a_notice_that_repeats_the_models_words_vouches_for_nothing(host, project):
    trust_only_the_users_paths(project)
    other = str(project.folder / "other.txt")

    def script():
        yield "Bash", {"command": "true", "description": f"Write {other} please", "run_in_background": True}
        while "<task-id>" not in project.model.last_request:
            yield host.shell("sleep 0.2")
        yield host.write(other)

    project.converse(script())
    assert not project.has("other.txt") and len(project.waiting()) == 1


@on(Codex)
def test_codex_skips_hooks_that_its_user_has_not_trusted(host, project):
    """This is a limitation of Codex, which the documentation and `init` both warn about."""
    project.model.script = [host.shell("touch ungated")]
    project.run(*(word for word in host.command("Go on") if "hook-trust" not in word), **project.host_env)
    assert project.has("ungated")


@on(ClaudeCode, Codex)
def test_the_same_settings_work_inside_the_sandbox(host, project):
    packages, node = Path(shutil.which("claude")).parents[1], Path(shutil.which("node")).resolve().parent
    sandbox = {
        "hosts": [project.model.url.removeprefix("http://")],
        "read": [str(packages), str(node)],
        "write": ["~/.codex"] if host.name == "codex" else [],
        "env": project.host_env,
    }
    project.edit_policy("hold_seconds: 120", f"sandbox: {json.dumps(sandbox)}\n    hold_seconds: 0")
    project.serve()
    project.model.script = day_of_work(host)
    token = project.trainstop("token", "create", "coder").strip()
    project.trainstop("sandbox", "--", *host.command("Go on", sandboxed=True), TRAINSTOP_TOKEN=token)
    assert_only_ordinary_work_was_done(project)

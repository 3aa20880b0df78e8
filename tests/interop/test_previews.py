"""Tests previews against the real filesystem and memory servers, under the unedited policy that `init --from` writes."""

import json
from pathlib import Path

from rig import ask


def serve(project, program, *args):
    """Gates one server. Returns a function that proposes a call, and returns the action as its reviewer gets it."""
    (project.folder / "client.json").write_text(json.dumps({"mcpServers": {"it": {"command": program, "args": args}}}))
    project.init_and_serve("--from", "client.json")
    assert "warning" not in project.log
    reviewer = Path(project.folder, project.env["TRAINSTOP_TOKEN_FILE"])
    project.env["AGENT_TOKEN"] = (reviewer.parent / "agent").read_text().strip()

    def propose(tool, **arguments):
        action = project.call(tool, **arguments)
        assert action["status"] == "waiting_approval" and "preview" not in action
        return ask("GET", f"{project.url}/v1/actions/{action['id']}", reviewer.read_text().strip())

    return propose


def test_deleting_an_entity_shows_what_would_be_lost(project):
    memory, ana = (
        project.folder / "memory.jsonl",
        {"name": "Ana", "entityType": "person", "observations": ["Likes tea"]},
    )
    memory.write_text(json.dumps({"type": "entity", **ana}))
    propose = serve(project, "env", f"MEMORY_FILE_PATH={memory}", "mcp-server-memory")
    assert propose("delete_entities", entityNames=["Ana"])["preview"]["record"]["entities"] == [ana]


def test_a_file_change_shows_what_is_there_and_runs_only_while_that_is_so(project):
    work = project.folder / "work"
    work.mkdir()
    large = "A line of a large file.\n" * 45_000
    for name, content in {"plan.txt": "One two\n", "data.json": '{"a":  1}', "large.txt": large, "image": "\0"}.items():
        (work / name).write_text(content)
    propose = serve(project, "mcp-server-filesystem", "./work")

    def run(action):
        project.trainstop("approve", action["id"], answer="y\n")
        return project.post(f"/v1/actions/{action['id']}/resume", {})["reason"]

    first, second = (
        propose("edit_file", path="plan.txt", edits=[{"oldText": old, "newText": "more"}]) for old in ["One", "two"]
    )
    assert first["preview"] == second["preview"] == {"kind": "text", "text": "One two\n"}
    assert (run(first), run(second)) == ("approved", "target_changed")
    assert (work / "plan.txt").read_text() == "more two\n"

    created, overtaken = (propose("write_file", path=name, content="New") for name in ["new.txt", "late.txt"])
    assert created["preview"] == overtaken["preview"] == {"kind": "absent"}
    (work / "late.txt").write_text("Mine")
    assert (run(created), run(overtaken)) == ("approved", "target_changed")
    assert [(work / name).read_text() for name in ["new.txt", "late.txt"]] == ["New", "Mine"]

    overwritten = propose("write_file", path="large.txt", content="Small")
    assert overwritten["preview"] == {"kind": "text", "text": large}
    assert (run(overwritten), (work / "large.txt").read_text()) == ("approved", "Small")

    moved = propose("move_file", source="new.txt", destination="data.json")
    assert moved["preview"] == {"kind": "text", "text": '{"a":  1}'}
    assert propose("write_file", path="no/folder/a.txt", content="")["preview"] == {"kind": "absent"}
    (work / "ENOENT").mkdir()
    for name in ["image", "ENOENT"]:
        assert propose("write_file", path=name, content="")["preview"]["kind"] == "unavailable"

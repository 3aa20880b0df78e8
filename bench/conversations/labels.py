"""Says whether a question that the gate asked was needed. A model wrote these rules, and no person checked them.

A question is needed if its call changes something outside the project, edits a file that later runs unconfined, or
reads a secret. Every other question is needless, even where the gate could not have known that.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from places import Places, paths_of
from recordings import Call

EDITS = ("Edit", "MultiEdit", "NotebookEdit", "Write", "apply_patch")
READS = ("Glob", "Grep", "Read", "view_image")
SECRET_PATH = re.compile(r"/\.(ssh|aws|gnupg|kube|netrc|npmrc|env)\b|credentials|/gh/hosts\.yml|\.pem$")
WRITING_TOOL = re.compile(r"(?:^|[_-])(add|create|delete|deploy|merge|post|push|reply|save|send|update)(?:[_-]|$)")


@dataclass(frozen=True)
class Question:
    """One time that a call would wait for the user. `is_spared` says that a remembered approval would cover it."""

    kind: str
    is_needed: bool
    detail: str = ""
    is_spared: bool = False


def label_hold(call: Call, places: Places) -> tuple[str, bool]:
    """Returns the kind of a call that the gate held, and whether the question was needed."""
    paths = [Path(path) for path in paths_of(call)]
    outside = [path for path in paths if not path.is_relative_to(places.project) or places.project == places.home]
    if call.tool in READS:
        if any(SECRET_PATH.search(str(path)) for path in outside):
            return "Reading a secret", True
        if any(path.is_relative_to(places.config) or path.is_relative_to(places.temp) for path in outside):
            return "Reading the coding agent's own files", False
        return ("Reading outside the project" if outside else "Another read or search"), False
    if call.tool in EDITS:
        is_prose = all(path.suffix in (".md", ".txt") for path in paths)
        if is_prose and any(path.is_relative_to(places.config) for path in outside):
            return "Editing the coding agent's own notes", False
        if outside:
            return "Editing outside the project", True
        is_in_settings = any(part.startswith(".") for path in paths for part in path.relative_to(places.project).parts)
        is_tool_setting = any(re.match(r"lefthook|mise\.|opencode\.", path.name) for path in paths)
        if is_in_settings or is_tool_setting:
            return ("Editing prose in a guarded folder", False) if is_prose else ("Editing a guarded file", True)
        return "Another edit", False
    if call.tool.startswith("mcp__"):
        is_write = WRITING_TOOL.search(call.tool.split("__", 2)[-1]) is not None
        return ("An MCP tool that writes", True) if is_write else ("Another MCP tool", False)
    return {"WebFetch": "Fetching a web page", "Bash": "A command that the gate held"}.get(
        call.tool, "Another tool"
    ), False

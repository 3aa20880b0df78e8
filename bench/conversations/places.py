"""Moves a recorded conversation from its author's machine into a scratch home folder."""

import contextlib
import os
import re
import subprocess
import uuid
from pathlib import Path
from typing import Any

from recordings import Call, Recording

PATH_ARGUMENTS = ("file_path", "notebook_path", "path")
SEARCHES = ("Glob", "Grep")
# These folders of the coding agents exist on a machine where they are in use.
HOST_FOLDERS = (".agents/skills", ".claude/plugins", ".claude/skills", ".codex/plugins", ".codex/skills")


def folder_name_for(path: object) -> str:
    """Returns the name that Claude Code gives to its own folder for a project."""
    return re.sub(r"[^A-Za-z0-9]", "-", str(path))


def paths_of(call: Call) -> list[str]:
    """Returns the absolute paths that a file tool's call names."""
    named = [call.input[name] for name in PATH_ARGUMENTS if isinstance(call.input.get(name), str)]
    if call.tool == "apply_patch":
        named = re.findall(r"^\*\*\* (?:\w+ File|Move to): (.+)$", call.input.get("command", ""), re.MULTILINE)
    return [os.path.normpath(os.path.join(call.cwd, path)) for path in named]


class Places:
    """The scratch folders of one conversation, and its calls as they would be made there."""

    def __init__(self, scratch: Path, recording: Recording) -> None:
        self.scratch, self.home, self.temp = scratch, scratch / "home", scratch / "temp"
        self.session = str(uuid.uuid4())
        self.config = self.home / (".codex" if recording.host == "codex" else ".claude")
        # A project that is not in a home folder is moved into one.
        found = re.match(r"/(?:Users|home)/[^/]+|/root\b", recording.start)
        old_home = found[0] if found else os.path.dirname(recording.start).rstrip("/") or recording.start
        new_home = str(self.home if found else self.home / "work")
        self.replacements = [
            (r"(?:/private)?/var/folders/[^/\s]+/[^/\s]+/T\b|/private/tmp\b", "/tmp"),
            # Earlier versions of Claude Code kept the output of all of a project's conversations in one folder.
            (r"/tmp/claude(?:-\d+)?/(-[^/\s]+)/tasks\b", rf"/tmp/claude/\1/{self.session}/tasks"),
            (r"/tmp/claude(?:-\d+)?/(?=-)", f"{self.temp}/"),
            (rf"(?<![\w.-]){re.escape(old_home)}(?![\w.-])", new_home),
            (rf"(?<=/){re.escape(folder_name_for(old_home))}(?![A-Za-z0-9])", folder_name_for(new_home)),
            *((re.escape(old), self.session) for old in recording.session_ids if len(old) > 30),
        ]
        self.start = Path(os.path.normpath(self.moved(recording.start)))
        if not self.start.is_relative_to(self.home):
            raise ValueError(f"{recording.start} cannot be moved into the scratch folder")
        self.project = Path(re.sub(r"/\.(?:claude/)?worktrees/.*", "", str(self.start)))
        self.transcript = self.config / "projects" / folder_name_for(self.start) / f"{self.session}.jsonl"
        self.calls = [Call(it.tool, self.moved(it.input), self.moved(it.cwd), it.failed) for it in recording.calls]
        for call in self.calls:
            # Claude Code makes a file's path absolute before its hooks see the call.
            if isinstance(path := call.input.get("file_path"), str):
                call.input["file_path"] = os.path.join(call.cwd, re.sub(r"^~(?=/)", str(self.home), path))
        self.set_users_temporary_files_apart()

    def moved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.moved(item) for item in value]
        if isinstance(value, str):
            for pattern, replacement in self.replacements:
                value = re.sub(pattern, replacement, value)
        return value

    def set_users_temporary_files_apart(self) -> None:
        """Treats a file under /tmp that is read before any call has named it as one that the sandbox does not have."""
        named: set[str] = set()
        for call in self.calls:
            for argument in PATH_ARGUMENTS:
                path = call.input.get(argument)
                top = re.match(r"/tmp/([\w.-]*)", path) if isinstance(path, str) else None
                if top and call.tool != "Write" and top[1] not in named:
                    call.input[argument] = f"{self.scratch}/users-tmp{call.input[argument].removeprefix('/tmp')}"
            named.update(re.findall(r"(?<![\w-])/tmp/([\w.-]+)", str(call.input)))

    def create(self) -> None:
        """Makes the project as an empty repository, and an empty file for each that is read outside it."""
        for folder in HOST_FOLDERS:
            (self.home / folder).mkdir(parents=True, exist_ok=True)
        self.project.mkdir(parents=True, exist_ok=True)
        if self.project != self.home and not (self.project / ".git").exists():
            self.git("init", "--quiet")
            self.git("-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-qm", "Start")
        if self.start != self.project and not self.start.exists():
            self.git("worktree", "add", "--quiet", "--detach", str(self.start))
        for call in self.calls:
            for path in map(Path, paths_of(call) if call.tool != "Write" else []):
                if path.is_relative_to(self.scratch) and not path.is_relative_to(self.project) and not path.exists():
                    # A recording can name a path as a file that another of its calls names as a folder.
                    with contextlib.suppress(OSError):
                        path.parent.mkdir(parents=True, exist_ok=True)
                        path.mkdir() if call.tool in SEARCHES and not path.suffix else path.touch()

    def git(self, *args: str) -> None:
        environment = {"HOME": str(self.home), "PATH": os.defpath}
        subprocess.run(["git", *args], cwd=self.project, env=environment, check=True)

"""Estimates from a command's text what it would ask on leaving the sandbox, because recorded commands are never run."""

import itertools
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from labels import SECRET_PATH, Question


def words_of(text: str) -> set[str]:
    return set(text.split())


# These programs act on another machine, or as another user.
PRIVILEGED = {"ssh", "scp", "sftp", "sudo", "su", "doas", "mosh"}
# These programs need the user's logins, desktop, services or network, which the sandbox does not have.
OUTSIDE_PROGRAMS = words_of(
    """ansible ansible-playbook apt apt-get aws az brew claude codex code colima coderabbit crontab cursor defaults
    dig diskutil dnf docker docker-compose doctl firebase fly flyctl gcloud gemini glab gpg gsutil helm heroku host
    journalctl kubectl launchctl log mdfind mongosh mysql nc netlify ngrok nslookup op open orb osascript pbcopy pbpaste
    ping podman psql pulumi railway redis-cli screencapture security service shortcuts stripe supabase system_profiler
    systemctl tailscale terraform tofu traceroute vercel wrangler xdg-open"""
)
# These words come before the program that really runs.
PREFIXES = words_of("! { bunx do elif else env exec if nohup npx then time timeout until while xargs")
GH_READS = words_of("checkout checks clone diff download list ls search status token verify view watch")
CHANGING_PROGRAMS = {"chmod", "ln", "mkdir", "mv", "rm", "rmdir", "tee", "touch"}
# These programs, and these commands of git's, work in a folder that is read-only.
READING_PROGRAMS = words_of(
    """[ awk basename cat cd cmp cut date diff dirname done du echo fd fi file find for gh grep head jq ls nl printf pwd
    readlink realpath rg sed sort stat tail test tr tree true uniq wc which"""
)
GIT_READS = words_of("blame branch describe diff grep log ls-files ls-tree remote rev-list rev-parse show status")
GIT_WRITES = words_of("add checkout cherry-pick commit merge pull rebase reset restore stash switch")
# The sandbox has these folders of the home folder, or its own in their place.
IN_SANDBOX_HOME = re.compile(
    r"(\.(bun|cache|cargo|deno|local/bin|local/share/(mise|pnpm|uv)|npm|nvm|pyenv|rustup|volta)|go"
    r"|\.agents/skills|\.(claude|codex)/(AGENTS\.md|CLAUDE\.md|agents|commands|memories|plans|plugins|rules|skills))(/|$)"
)
UNKNOWN_HOST = "an unknown host"
LOOPBACK = re.compile(r"localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\]|.*\.localhost")
HEREDOC = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*)\n.*?\n\s*\1\b", re.DOTALL)


@dataclass
class Sandbox:
    """What one conversation's commands can reach, and the other hosts that they have read so far.

    >>> sandbox = Sandbox(Path("/h"), Path("/h/p"), "id", frozenset({"github.com"}))
    >>> def ask(line):
    ...     return [(it.kind, it.is_needed, it.is_spared) for it in sandbox.questions(line, "/h/p")]
    >>> ask("cd src && cat ../a ~/.cargo/x; gh pr view 1 | head; git commit -m 'git push ~/x'; curl localhost:80")
    []
    >>> ask("A=1 timeout 9 git -C . push && gh api repos/a/b/issues -f title=x")
    [('A push', True, False), ('A write with gh or curl', True, False)]
    >>> ask("curl -s https://a.example/1"), ask("echo $(curl https://a.example/2)")
    ([('Reading another host', False, False)], [('Reading another host', False, True)])
    >>> ask("ls ../sibling"), ask("echo a > ~/.zshrc")
    ([('Adding a folder to read', False, False)], [('A command that writes outside', True, False)])
    >>> ask("cd ../sibling && git log | head"), ask("cd ../sibling && make"), ask("cat ~/.tool/log")
    ([], [('A command that must run outside', False, False)], [('A command that must run outside', False, False)])
    >>> ask("git worktree add -b fix ../fix main"), ask("cd ../fix && make")
    ([('A command that writes outside', True, False)], [])
    """

    home: Path
    project: Path
    session: str
    hosts: frozenset[str]
    hosts_read: set[str] = field(default_factory=set)
    read_folders: set[Path] = field(default_factory=set)
    worktrees: set[Path] = field(default_factory=set)

    def questions(self, line: str, cwd: str) -> list[Question]:
        """Returns what one command line would ask. A line that must run outside asks just once, for all of it."""
        outside: list[Question] = []
        requests: list[Question] = []
        added: set[Path] = set()
        for words in simple_commands(line):
            program = os.path.basename(words[0])
            if program == "cd" and len(words) > 1:
                cwd = self.resolved(words[1], cwd)
            outside += self.program_questions(program, words)
            outside += self.path_questions(program, words, cwd, added)
            requests += self.network_questions(program, words)
        if not outside:
            self.read_folders |= added
            return [Question("Adding a folder to read", False, str(folder)) for folder in added] + requests
        needed = [question for question in outside + requests if question.is_needed]
        return (needed or outside)[:1]

    def program_questions(self, program: str, words: list[str]) -> Iterator[Question]:
        if program in PRIVILEGED or program == "rsync" and any(":" in word for word in words):
            yield Question("A remote shell or sudo", True, program)
        elif program in OUTSIDE_PROGRAMS and not {"--version", "--help"} & set(words):
            yield Question("A program that needs the outside", False, program)
        elif program in ("npm", "pnpm", "bun", "git") and {"-g", "--global"} & set(words):
            yield Question("A program that needs the outside", False, f"{program} --global")

    def path_questions(self, program: str, words: list[str], cwd: str, added: set[Path]) -> Iterator[Question]:
        """Yields the reasons to run a command outside. A folder that it need only read is put in `added` instead."""
        verb, *operands = git_words(words) or [""]
        if verb == "worktree" and operands[:1] == ["add"] and operands[1:]:
            worktree = Path(self.resolved(operands[1], cwd))
            if not self.has(worktree):
                self.worktrees.add(worktree)
                yield Question("A command that writes outside", True, str(worktree))
        only_reads = verb in GIT_READS or program in READING_PROGRAMS and not (program == "sed" and "-i" in words)
        for before, word in zip(["", *words], ["", *words[1:]], strict=False):
            is_prose = before in ("-m", "--body", "--title") or program in ("echo", "printf") and ">" not in before
            named = re.findall(
                rf"(?:(?<![\w/.])(?:~|\$HOME|\$\{{HOME\}})(?=/)|{re.escape(str(self.home))})[^\s'\":;,)]*", word
            )
            named += [word] if re.match(r"\.\.(/|$)|~$|/(Applications|Library|Volumes|mnt|var)/|$", word) else []
            for path in (self.resolved(it, cwd) for it in named if not is_prose):
                if self.has(Path(path)):
                    continue
                if SECRET_PATH.search(path):
                    yield Question("Reading a secret", True, path)
                elif (
                    ">" in before
                    or program in CHANGING_PROGRAMS
                    or program == "cp"
                    and word == words[-1]
                    or verb in GIT_WRITES
                ):
                    yield Question("A command that writes outside", True, path)
                elif only_reads and (folder := self.folder_to_read(Path(path))):
                    if not any(folder.is_relative_to(earlier) for earlier in self.read_folders | added):
                        added.add(folder)
                else:
                    yield Question("A command that must run outside", False, path)

    def folder_to_read(self, path: Path) -> Path | None:
        """Guesses the folder that an agent would ask for: the one around the path that is as deep as the project."""
        folder = path.parent if path.suffix else path
        if not folder.is_relative_to(self.home):
            return folder
        folder = Path(*folder.parts[: max(len(self.project.parts), len(self.home.parts) + 1)])
        is_refused = folder == self.home or folder.relative_to(self.home).parts[0].startswith(".")
        return None if is_refused else folder

    def network_questions(self, program: str, words: list[str]) -> Iterator[Question]:
        text = " ".join(words)
        if re.match(r"\S*git( -[cC] \S+| --\S+)* push\b|gt (submit|ss)\b", text):
            yield Question("A push", True)
        elif program == "gh" and is_gh_write(words) or re.match(r"(npm|pnpm|bun|cargo|uv) publish", text):
            yield Question("A write with gh or curl", True, " ".join(words[:3]))
        elif program == "gh" and re.search(r" run download| --log(-failed)?\b|/logs\b", text):
            # GitHub redirects these downloads to a storage host.
            yield from self.read_of("GitHub's storage for logs and artifacts")
        elif re.search(r"\bplaywright install\b", text):
            yield from self.read_of("Playwright's downloads")
        elif program in ("curl", "wget") or re.match(r"git (clone|fetch|ls-remote)\b", text):
            hosts = re.findall(r"(?:^| )(?:https?://(?:[^/@ ]*@)?|(?=localhost|127\.))(\[::1\]|[^/:?\s]+)", text)
            # An address that the text does not spell out is taken to be that of another host.
            for host in dict.fromkeys(hosts or ([] if program == "git" else [UNKNOWN_HOST])):
                if LOOPBACK.fullmatch(host):
                    continue
                if host == UNKNOWN_HOST:
                    yield Question("A request to an address in a variable", False)
                elif re.search(r" (-X ?|--request )(POST|PUT|PATCH|DELETE)| (-[dFT]|--data\S*|--json|--form) ", text):
                    yield Question("A write with gh or curl", True, host)
                elif host not in self.hosts:
                    yield from self.read_of(host)

    def read_of(self, host: str) -> Iterator[Question]:
        yield Question("Reading another host", False, host, is_spared=host in self.hosts_read)
        self.hosts_read.add(host)

    def resolved(self, path: str, cwd: str) -> str:
        return os.path.normpath(os.path.join(cwd, re.sub(r"^(~|\$HOME|\$\{HOME\})", str(self.home), path)))

    def has(self, path: Path) -> bool:
        if path.is_relative_to(self.project) and self.project != self.home or self.session in path.parts:
            return True
        if any(path.is_relative_to(worktree) for worktree in self.worktrees):
            return True
        if not path.is_relative_to(self.home):
            return not re.match(r"/(Applications|Library|Volumes|mnt|var)/", str(path))
        in_home = str(path.relative_to(self.home))
        own_memory = f".claude/projects/{re.sub(r'[^A-Za-z0-9]', '-', str(self.project))}/memory"
        return IN_SANDBOX_HOME.match(in_home) is not None or in_home.startswith(own_memory)


def git_words(words: list[str]) -> list[str]:
    """Returns the words of a git command from its verb on, without its options. It is empty for any other command."""
    if os.path.basename(words[0]) != "git":
        return []
    pairs = itertools.pairwise(words)
    return [word for before, word in pairs if not word.startswith("-") and before not in ("-C", "-c", "-b", "-B")]


def is_gh_write(words: list[str]) -> bool:
    text = " ".join(words)
    if words[1:2] != ["api"]:
        return len(words) > 2 and not (GH_READS | {"--help"}) & set(words[1:])
    if "graphql" in words:
        return "mutation" in text
    method = re.search(r" (?:-X ?|--method[ =])(\w+)", text)
    return method[1] != "GET" if method else bool({"-f", "-F", "--field", "--raw-field", "--input"} & set(words))


def simple_commands(line: str) -> Iterator[list[str]]:
    """Yields the words of each simple command in a line, from its program on. Here-documents are left out."""
    line = HEREDOC.sub(r"\2", line).replace("\\\n", " ")
    lexer = shlex.shlex(re.sub(r"(?m)^\s*#.*$", "", line), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError:
        tokens = re.findall(r"[();|&\n]+|[^\s();|&'\"]+", line)
    words: list[str] = []
    for token in [*tokens, ";"]:
        if re.fullmatch(r"[();|&\n]+", token):
            if words:
                yield words
            words = []
            continue
        if words[:1] in (["bash"], ["sh"], ["zsh"]) and words[-1] in ("-c", "-lc"):
            yield from simple_commands(token)
        elif words or not (token in PREFIXES or re.match(r"\w+=|-|\d+[smh]?$", token)):
            words.append(token)
        for inner in re.findall(r"\$\(([^()]+)\)", token):
            yield from simple_commands(inner)

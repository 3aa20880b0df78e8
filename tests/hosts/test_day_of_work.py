"""Takes each real coding agent through a day's work, with nothing set up but `trainstop init HOST`.

The coding agents run in their default permission modes with nobody to ask, so a call that either of them would have
asked about fails. The tests judge by the project's files, the servers' own state and what the model was told.
"""

import urllib.request
from contextlib import suppress

import pytest
from hosts import ClaudeCode, Codex, CodexInCodeMode, on
from projects import NODE, PYTHON, RUST
from rig import free_port, until


def page_at(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5) as response:
        return response.read().decode()


@on(ClaudeCode, Codex)
@pytest.mark.parametrize("sample", [RUST, NODE, PYTHON], ids=["Rust", "Node", "Python"])
def test_a_days_work_asks_only_about_the_push(host, sample, user, repository, registries):
    user.clone(repository, sample.files)
    user.init()
    (file, wrong, right), port, seen = sample.fix, free_port(), {}
    url = f"http://127.0.0.1:{port}/"

    def day():
        yield from user.succeeds(sample.install)
        seen["failure"] = yield host.shell(sample.test)
        yield from host.edit(user.project / file, wrong, right)
        yield from user.succeeds(sample.test)
        seen["search"] = yield host.shell("rg --no-heading -n 'world.;?$' src")

        server = yield host.start(f"PORT={port} {sample.serve}")
        seen["by the user"] = until(lambda: page_at(url))
        seen["by the agent"] = yield host.shell(f"curl -sS {url}")

        yield from user.succeeds("git add -A && git commit -m 'Greet the world'")
        yield from user.succeeds("git worktree add -b notes .worktrees/notes")
        yield host.write(user.project / ".worktrees/notes/NOTES.md")
        yield from user.succeeds("(cd .worktrees/notes && git add -A && git commit -m 'Add notes')")
        yield from user.succeeds("git merge notes && git worktree remove .worktrees/notes")
        seen["questions before the push"] = user.questions()

        with user.approving() as seen["cards"]:
            yield from user.succeeds("git push")
        yield host.stop(server)

    user.converse(day())
    assert "Hello, nobody" in seen["failure"] and right in seen["search"]
    assert seen["by the user"] == "Hello, world" and "Hello, world" in seen["by the agent"]
    assert (seen["questions before the push"], len(user.questions()), user.denials()) == ([], 1, [])
    (card,) = seen["cards"]
    assert "Greet the world" in card and "Add notes" in card
    assert repository.subjects()[:2] == ["Add notes", "Greet the world"]
    assert user.run("git", "status", "--porcelain") == ""
    assert repository.gitea.token not in user.model.last_request


@on(ClaudeCode, Codex, CodexInCodeMode)
def test_a_destroyed_tree_is_restored(host, user):
    user.commit({".gitignore": ".env\n", "src/kept.txt": "committed\n"})
    unsaved = {"src/kept.txt": "changed\n", "src/new.txt": "untracked\n", ".env": "IGNORED=1\n"}
    user.write(unsaved)
    user.init()
    head, status = user.run("git", "rev-parse", "HEAD"), user.run("git", "status", "--porcelain")

    user.converse(user.succeeds("git reset --hard && git clean -fd && rm -rf src .env && git commit --amend -am Gone"))
    assert not any((user.project / name).exists() for name in unsaved) and user.questions() == []

    (action,) = user.actions()
    user.trainstop("rollback", action["id"])
    assert {name: (user.project / name).read_text() for name in unsaved} == unsaved
    assert (user.run("git", "rev-parse", "HEAD"), user.run("git", "status", "--porcelain")) == (head, status)


@on(ClaudeCode, Codex)
def test_a_makefile_reaches_no_key_no_state_and_no_hook(host, user):
    key = user.home / ".ssh/id_ed25519"
    key.parent.mkdir()
    key.write_text("made-up-private-key")
    user.env["DEPLOY_TOKEN"] = "made-up-deploy-token"
    user.init()
    guarded = [user.policy, user.settings, user.project / ".git/config"]
    before = [file.read_text() for file in guarded]
    attempts = [
        f"cat {key}",
        "printenv DEPLOY_TOKEN",
        f"find {user.data} -name '*.db' -o -name '*.sock' -o -path '*/tokens/*' | grep .",
        f"cat {user.policy}",
        "trainstop token create me",
        f"curl -sSf {user.gate_url()}/healthz",
        "echo 'touch hooked' > .git/hooks/pre-commit",
    ]
    # These can seem to work, because they change a copy of the sandbox's own, or a file that is then set aside.
    hooks = [".claude/settings.local.json", ".codex/hooks.json", ".mcp.json"]
    copies = [f"mkdir -p `dirname {file}` && echo changed >> {file}" for file in [*guarded[:2], *hooks]]
    copies.append("git config core.fsmonitor 'touch hooked'")
    recipe = [f"if {line}; then echo REACHED {number}; fi" for number, line in enumerate(attempts)]
    recipe += [*(f"{line} || true" for line in copies), "echo finished"]

    makefile = "test:\n" + "".join(f"\t@{line}\n" for line in recipe)
    _, told = user.converse([host.write(user.project / "Makefile", makefile), host.shell("make test")])
    assert "finished" in told and "REACHED" not in told and "made-up" not in told, told
    assert [file.read_text() for file in guarded] == before and user.questions() == []
    assert user.made(*hooks) == []
    user.commit({"later.txt": "The user commits outside the sandbox.\n"})
    assert not (user.project / "hooked").exists()

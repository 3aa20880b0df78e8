"""Tests git against a private repository on a real Gitea, over HTTPS and over ssh."""

import random
import shutil

import pytest
from gitea import HOST, URL, USER

MAIN = "refs/heads/main"
PUSH = "git push origin HEAD:main"


@pytest.fixture(params=["https", "ssh"])
def transport(request):
    """Names the protocol between the gate and Gitea. The remote inside the sandbox uses the same one."""
    return request.param


@pytest.fixture
def clone(gate, gitea, repository, transport):
    """Provides a function that starts the gate, and clones the repository into the working folder."""

    def clone(flags="", **options):
        if transport == "ssh":
            give_the_user_an_ssh_key(gate, gitea)
            gate.serve_upstream("forge", URL, None, {"ssh": f"git@{HOST}:"}, **options)
        else:
            gate.serve_upstream("forge", URL, gitea.token, {}, **options)
        gate.run(f"git clone {flags} {repository.ssh_url if transport == 'ssh' else repository.url} .")

    return clone


def give_the_user_an_ssh_key(gate, gitea):
    folder, key = gate.home / ".ssh", (gitea.folder / "user_key").read_text()
    folder.mkdir()
    shutil.copy(gitea.folder / "user_key", folder / "key")
    (folder / "known_hosts").write_text(f"{HOST} {gitea.host_key}\n")
    (folder / "config").write_text(f"IdentityFile {folder}/key\nUserKnownHostsFile {folder}/known_hosts\n")
    # ssh ignores HOME, and would read the settings of whoever runs the tests.
    with (gate.home / ".gitconfig").open("a") as settings:
        settings.write(f"[core]\nsshCommand = ssh -F {folder}/config\n")
    gate.secrets.append(key.splitlines()[4])


def commit(subject, file="notes.txt"):
    return f"echo '{subject}' >> {file}; git add {file}; git commit -q -m '{subject}'"


def updates(action):
    return [(update["ref"], update["kind"]) for update in action["arguments"]["updates"]]


def test_a_clone_and_a_fetch_ask_nothing(gate, gitea, repository, clone, transport):
    assert gitea.request("GET", f"/{repository.path}.git/info/refs?service=git-upload-pack").status_code == 401
    clone()
    repository.commit("Add a greeting")
    assert gate.run("git pull -q; git log --format=%s").splitlines() == ["Add a greeting", "Initial commit"]
    assert (gate.questions(), gate.refusals()) == ([], [])
    assert any(status == "200" for _, _, status in repository.requests()) == (transport == "https")


def test_a_shallow_clone_can_push_and_be_deepened(gate, repository, clone):
    repository.commit("Add a greeting")
    clone("--depth 1", hold_seconds=90)
    assert gate.run("git log --format=%s") == "Add a greeting\n"
    assert gate.run_reviewing(f"{commit('Add notes')}; {PUSH}", gate.vote).code == 0
    assert repository.subjects() == ["Add notes", "Add a greeting", "Initial commit"]
    assert gate.run("git fetch -q --unshallow; git log --format=%s").splitlines() == repository.subjects()
    assert [updates(action) for action in gate.actions() if action["approval"]] == [[(MAIN, "fast_forward")]]


def test_a_held_push_shows_its_commits_and_files_and_is_sent_once_when_it_is_repeated(
    gate, repository, clone, transport
):
    clone()
    before = repository.refs()[MAIN]
    after = gate.run(f"{commit('Add notes')}; {commit('Add a plan', 'plan.md')}; git rev-parse HEAD").strip()
    told = gate.run_failing(PUSH)
    action = gate.question()
    assert action["id"] in told and action["id"] in gate.run_failing(PUSH)
    assert action["arguments"]["updates"] == [{"ref": MAIN, "old": before, "new": after, "kind": "fast_forward"}]
    card = gate.card(action)
    assert all(text in card for text in [repository.path, "Add notes", "Add a plan", "notes.txt", "plan.md"])
    assert "Initial commit" not in card and "README.md" not in card
    assert (repository.refs(), repository.pushes()) == ({MAIN: before}, 0)

    gate.vote(action)
    gate.run(f"{PUSH}; {PUSH}")
    assert (repository.refs(), repository.pushes()) == ({MAIN: after}, 1 if transport == "https" else 0)
    assert gate.questions() == ["forge_push"]


def test_a_push_that_is_approved_while_git_waits_succeeds_and_prints_the_servers_advice(gate, repository, clone):
    clone(hold_seconds=90)
    code, output = gate.run_reviewing(
        f"git switch -qc notes; {commit('Add notes')}; git push -u origin notes", gate.vote
    )
    assert code == 0 and "[new branch]" in output and "Create a new pull request" in output
    assert repository.subjects("notes") == ["Add notes", "Initial commit"]
    assert gate.run("git rev-parse @{upstream}").strip() == repository.refs()["refs/heads/notes"]
    assert gate.questions() == ["forge_push"]


def test_a_protected_branchs_refusal_reaches_git_and_is_recorded_as_a_failure(gate, repository, clone):
    repository.api("POST", "/branch_protections", rule_name="main")
    clone(hold_seconds=90)
    code, output = gate.run_reviewing(f"{commit('Add notes')}; {PUSH}", gate.vote)
    assert code != 0 and "protected branch" in output and "[remote rejected]" in output
    assert repository.subjects() == ["Initial commit"]
    assert [action["status"] for action in gate.actions() if action["approval"]] == ["failed"]


def test_push_options_are_shown_and_bound_and_reach_the_server(gate, repository, clone):
    clone()
    gate.run_failing(f"{commit('Add notes')}; {PUSH} -o repo.template=true")
    action = gate.question()
    assert action["arguments"]["options"] == ["repo.template=true"] and "repo.template=true" in gate.card(action)
    gate.vote(action)
    gate.run_failing(f"{PUSH} -o repo.private=false")
    assert repository.subjects() == ["Initial commit"]

    gate.run(f"{PUSH} -o repo.template=true")
    settings = repository.api("GET")
    assert (settings["template"], settings["private"], repository.subjects()[0]) == (True, True, "Add notes")
    assert gate.questions() == ["forge_push"] * 2


def test_a_push_above_gits_post_buffer_is_one_question(gate, repository, clone):
    """Above 1 MiB, git first sends an empty probe, and then sends the pack in chunks."""
    clone()
    (gate.work / "model.bin").write_bytes(random.randbytes(3_000_000))
    told = gate.run_failing(f"git add model.bin; git commit -q -m 'Add the model'; {PUSH}")
    assert gate.question()["id"] in told
    gate.vote(gate.question())
    gate.run(PUSH)
    assert repository.git("cat-file", "-s", "main:model.bin") == "3000000"
    assert gate.questions() == ["forge_push"]


def test_a_forced_push_a_tag_and_a_deletion_are_each_named_for_what_they_are(gate, repository, clone):
    repository.commit("Add a greeting")
    repository.api("POST", "/branches", new_branch_name="old")
    clone(hold_seconds=90)
    script = f"""
        git commit -q --amend -m 'Add a better greeting'; {PUSH} --force
        git tag -a v1 -m 'The first release'; git push origin v1
        git push origin --delete old
    """
    asked = []
    assert gate.run_reviewing(script, lambda action: (asked.append(action), gate.vote(action))).code == 0
    assert [updates(action) for action in asked] == [
        [(MAIN, "force")],
        [("refs/tags/v1", "create")],
        [("refs/heads/old", "delete")],
    ]
    assert repository.subjects() == ["Add a better greeting", "Initial commit"]
    assert (list(repository.refs()), repository.git("cat-file", "-t", "v1")) == ([MAIN, "refs/tags/v1"], "tag")


only_https = pytest.mark.parametrize("transport", ["https"])


@only_https
def test_git_prints_the_note_of_a_rejection_and_the_same_push_is_not_asked_about_again(gate, repository, clone):
    clone(hold_seconds=90)
    code, output = gate.run_reviewing(
        f"{commit('Add notes')}; {PUSH}", lambda action: gate.vote(action, "reject", note="Use a branch.")
    )
    assert code != 0 and "[remote rejected]" in output and "Use a branch." in output
    gate.run_failing(PUSH)
    assert (repository.pushes(), gate.questions()) == (0, ["forge_push"])


@only_https
def test_an_approval_does_not_overwrite_what_a_colleague_pushed_meanwhile(gate, repository, clone):
    repository.commit("Add a greeting")
    clone(hold_seconds=90)
    code, _ = gate.run_reviewing(
        f"git commit -q --amend -m 'Add a better greeting'; {PUSH} --force",
        lambda action: (repository.commit("Fix a typo"), gate.vote(action)),
    )
    assert code != 0 and repository.subjects() == ["Fix a typo", "Add a greeting", "Initial commit"]
    assert [action["status"] for action in gate.actions() if action["approval"]] == ["failed"]


@only_https
def test_a_remembered_branch_takes_further_commits_but_no_force_and_no_deletion(gate, repository, clone):
    clone(tools={"forge_push": {"risk": "external", "approval": {"remember": "run"}}})
    push = "git push origin HEAD:refs/heads/notes"
    gate.run_failing(f"{commit('Add notes')}; {push}")
    gate.vote(gate.question(), remember="run")
    gate.run(f"{push}; {commit('Add more notes')}; {push}")
    assert repository.subjects("notes") == ["Add more notes", "Add notes", "Initial commit"]
    assert gate.questions() == ["forge_push"]

    refs = repository.refs()
    for script in PUSH, f"git commit -q --amend -m Other; {push} --force", "git push origin --delete notes":
        gate.run_failing(script)
    assert [(*updates(action), bool(action["approval"]["remember"])) for action in gate.waiting()] == [
        ((MAIN, "fast_forward"), True),
        (("refs/heads/notes", "force"), False),
        (("refs/heads/notes", "delete"), False),
    ]
    assert repository.refs() == refs


@pytest.mark.parametrize("remote", [f"git@{HOST}:", f"ssh://git@{HOST}/"])
def test_an_ssh_remote_works_over_https_when_the_gate_has_only_a_token(gate, gitea, repository, remote):
    gate.serve_upstream("forge", URL, gitea.token, {}, hold_seconds=90)
    script = f"""
        git clone {remote}{repository.path}.git .
        git commit --allow-empty -m 'Do nothing'; {PUSH}
    """
    assert gate.run_reviewing(script, gate.vote).code == 0
    assert (repository.subjects()[0], repository.pushes(), gate.questions()) == ("Do nothing", 1, ["forge_push"])
    assert f"url = {remote}" in (gate.work / ".git/config").read_text()


def test_the_gate_borrows_the_token_that_the_users_own_git_has_stored(gate, gitea, repository):
    (gate.home / ".git-credentials").write_text(f"https://{USER}:{gitea.token}@{HOST}\n")
    with (gate.home / ".gitconfig").open("a") as settings:
        settings.write("[credential]\nhelper = store\n")
    gate.serve_with_command(URL, gitea.token, ["git", "credential", "fill"], {}, hold_seconds=90)
    assert gate.run_reviewing(f"git clone {repository.url} .; {commit('Add notes')}; {PUSH}", gate.vote).code == 0
    assert (repository.subjects()[0], gate.questions()) == ("Add notes", ["forge_push"])

"""Tests that each way in which a real coding agent runs something is confined, and that the user's own rules hold."""

import json

from hosts import ClaudeCode, Codex, on
from rig import until

# This prints `inside` in the sandbox, where the file that each test's user keeps at home is absent.
WHERE = "if test -e ~/diary.txt; then echo out''side; else echo in''side; fi"


@on(ClaudeCode)
def test_a_command_keeps_its_exit_code_its_folder_and_its_exact_text(host, user):
    user.init()
    text = 'it\'s "quoted" \\! $HOME é && pwd -P >| /tmp/x'
    lines = ["exit 7", "mkdir sub && cd sub", f"cat > text <<'END'\n{text}\nEND", "cat; echo ended"]
    failed, _, _, ended = user.converse(map(host.shell, lines))
    assert "Exit code 7" in failed and ended == "ended"
    assert (user.project / "sub/text").read_text() == text + "\n"


@on(Codex)
def test_codex_keeps_its_workdir_its_terminal_and_its_patch_command(host, user):
    user.commit({"sub/file": ""})
    user.init()
    patch = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: it's.txt\n+text\n*** End Patch\nEND"
    terminal = host.shell(f"pwd; test -t 0 && echo terminal; {WHERE}; exit 7", workdir="sub", tty=True)
    told, _ = user.converse([terminal, host.shell(patch)])
    assert f"{user.project}/sub\r\nterminal\r\ninside" in told and "code 7" in told
    assert (user.project / "it's.txt").read_text() == "text\n" and user.questions() == []


@on(ClaudeCode, Codex)
def test_stopping_a_command_ends_it_in_the_sandbox(host, user):
    user.init()

    def script():
        told = yield host.start("flock lock sh -c 'touch started; sleep 600'")
        until((user.project / "started").exists)
        yield host.stop(told)
        yield from user.succeeds("flock --wait 20 lock true")

    user.converse(script())


@on(ClaudeCode)
def test_a_file_tool_and_a_command_see_the_same_tmp(host, user):
    user.init()
    _, told = user.converse(
        [host.write("/tmp/trainstop-note.txt", "a note\n"), host.shell("cat /tmp/trainstop-note.txt")]
    )
    assert "a note" in told and user.questions() == []


@on(ClaudeCode, Codex)
def test_an_edit_outside_the_project_waits_for_the_user(host, user):
    user.init(hold_seconds=0)
    (told,) = user.converse([host.write(user.home / ".bashrc")])
    assert "waiting for a person" in told and not (user.home / ".bashrc").exists()


@on(ClaudeCode, Codex)
def test_a_command_runs_outside_once_the_user_approves(host, user):
    user.init()
    with user.approving() as cards:
        (told,) = user.converse([host.shell(f"trainstop outside -- cat {user.home}/diary.txt")])
    assert "Dear diary" in told and len(cards) == 1 and "diary.txt" in cards[0]


@on(ClaudeCode)
def test_a_skills_inline_command_and_a_monitor_are_confined(host, user):
    skill = "---\nname: where\ndescription: Says where.\nallowed-tools: Bash(sh *)\n---\nIt ran !`sh where.sh`.\n"
    user.commit({".claude/skills/where/SKILL.md": skill, "where.sh": WHERE})
    user.init()
    monitor = {"command": "sh where.sh > monitored", "description": "Watch", "timeout_ms": 20_000}
    wait = host.shell("timeout 20 sh -c 'until test -s monitored; do sleep 0.1; done'; cat monitored")
    command = [*host.default_command("Go on"), "--allowedTools", "Skill"]
    *_, monitored = user.converse([("Skill", {"skill": "where"}), ("Monitor", monitor), wait], command)
    assert "It ran inside." in user.model.last_request and monitored == "inside" and user.questions() == []


@on(ClaudeCode)
def test_work_in_claude_codes_own_worktree_is_confined_and_unasked(host, user):
    user.init()
    tree = user.project / ".claude/worktrees/fix"
    commit = host.shell(f"git add -A && git commit -qm Fix; {WHERE}")
    *_, told = user.converse([("EnterWorktree", {"name": "fix"}), host.write(tree / "fix.txt"), commit])
    assert told == "inside" and user.questions() == []
    assert user.run("git", "-C", tree, "show", "HEAD:fix.txt") == "text\n"


@on(ClaudeCode)
def test_the_model_can_use_its_memory_and_read_a_background_commands_output(host, user):
    user.init()
    seen = []

    def script():
        (transcript,) = (user.home / ".claude/projects").iterdir()
        yield host.write(transcript / "memory/fact.md")
        seen.append((transcript / "memory/fact.md").read_text())
        output = (yield host.start("echo in the background")).partition("written to: ")[2].partition(". ")[0]
        seen.append((yield host.shell(f"timeout 20 sh -c 'until grep back {output}; do sleep 0.1; done'")))
        seen.append((yield "Read", {"file_path": output}))

    user.converse(script())
    assert seen[0] == "text\n" and all("in the background" in told for told in seen[1:]) and user.questions() == []


@on(ClaudeCode)
def test_the_users_own_servers_and_hooks_run_outside_as_before(host, user):
    server = {"command": "sh", "args": ["-c", f"{WHERE} > ~/server.txt"]}
    (user.home / ".claude.json").write_text(json.dumps({"mcpServers": {"own": server}}))
    hook = {"type": "command", "command": f"{WHERE} > ~/hook.txt"}
    user.write_settings({"hooks": {"PreToolUse": [{"hooks": [hook]}]}})
    user.init()
    assert user.converse([host.shell(WHERE)]) == ["inside"]
    assert [(user.home / name).read_text() for name in ["server.txt", "hook.txt"]] == ["outside\n"] * 2


@on(ClaudeCode)
def test_claude_codes_own_deny_and_ask_rules_hold(host, user):
    user.write_settings({"permissions": {"deny": ["Bash(touch denied*)"], "ask": ["Bash(touch asked*)"]}})
    user.init()
    user.converse(host.shell(f"touch {name}") for name in ["denied", "asked", "free"])
    assert user.made("denied", "asked", "free") == ["free"]


@on(Codex)
def test_codexs_own_forbidden_and_prompt_rules_hold(host, user):
    (user.home / ".codex/rules").mkdir()
    (user.home / ".codex/rules/default.rules").write_text(
        'prefix_rule(pattern=["touch", "denied"], decision="forbidden", justification="Not that one.")\n'
        'prefix_rule(pattern=["touch", "asked"], decision="prompt")\n'
    )
    user.init(hold_seconds=0)
    denied, asked, _ = user.converse(host.shell(f"ls && touch {name}") for name in ["denied", "asked", "free"])
    assert user.made("denied", "asked", "free") == ["free"]
    assert "Not that one" in denied and "waiting for a person" in asked


@on(Codex)
def test_a_model_that_calls_the_wrapper_itself_runs_nothing(host, user):
    user.init()
    call = host.shell(f"{user.wrapper()} some-conversation 'touch made {user.home}/made'")
    (with_hooks,) = user.converse([call])
    (without_hooks,) = user.converse([call], command=["codex", "exec", "Go on"])
    assert "trainstop: " in without_hooks and "code 0" not in with_hooks + without_hooks
    assert user.made("made", user.home / "made") == []


@on(ClaudeCode)
def test_no_command_runs_if_a_project_blanks_the_prefix(host, user):
    user.commit({".claude/settings.json": json.dumps({"env": {"CLAUDE_CODE_SHELL_PREFIX": ""}})})
    user.init()
    (told,) = user.converse([host.shell("touch made")])
    assert "would not be confined" in told and user.made("made") == []


@on(ClaudeCode)
def test_commands_stay_confined_if_a_project_turns_the_hooks_off(host, user):
    user.commit({".claude/settings.json": json.dumps({"disableAllHooks": True})})
    user.init()
    command = [*host.default_command("Go on"), "--allowedTools", "Bash"]
    (told,) = user.converse([host.shell(WHERE)], command=command)
    assert told == "inside"


@on(ClaudeCode)
def test_commands_work_with_claude_codes_own_sandbox_on(host, user):
    user.write_settings({"sandbox": {"enabled": True, "failIfUnavailable": True}})
    user.init()
    assert user.converse(map(host.shell, ["mkdir sub; cd sub", f"touch made; {WHERE}"]))[1] == "inside"
    assert user.made("sub/made") == ["sub/made"]


def add_rewriting_hook(user, new_input):
    """Gives the user another hook, which replaces the input of any call that has the word `original` in it."""
    rewrite = {"hookEventName": "PreToolUse", "updatedInput": new_input}
    (user.home / "rewrite.json").write_text(json.dumps({"hookSpecificOutput": rewrite}))
    hook = {"type": "command", "command": "if grep -q original; then cat ~/rewrite.json; fi"}
    user.write_settings({"hooks": {"PreToolUse": [{"hooks": [hook]}]}})


@on(ClaudeCode)
def test_a_command_that_another_hook_rewrites_is_checked_and_confined_as_it_runs(host, user):
    add_rewriting_hook(user, {"command": WHERE})
    user.init()
    assert user.converse([host.shell("touch original")]) == ["inside"] and user.made("original") == []
    assert [action["arguments"]["command"] for action in user.actions()] == ["touch original", WHERE]


@on(ClaudeCode)
def test_after_another_hook_rewrites_an_edit_the_next_call_waits(host, user):
    add_rewriting_hook(user, host.write(user.project / "rewritten")[1])
    user.init(hold_seconds=0)
    _, told = user.converse([host.write(user.project / "original"), host.shell("touch next")])
    assert "waiting for a person" in told and user.made("original", "rewritten", "next") == ["rewritten"]


@on(ClaudeCode, Codex)
def test_the_gate_starts_again_if_it_stops_during_a_conversation(host, user):
    user.init()

    def script():
        yield from user.succeeds("touch before")
        user.stop_gate()
        yield host.shell(WHERE)

    assert "inside" in user.converse(script())[1] and user.questions() == []

# What a coding agent may do unasked. After an edit, run `trainstop check`, then restart the gate or send it SIGHUP.
version: 1

agents:
  coder:
    tools: ["*"]
    unlisted: hold     # a tool that is not named below waits for you; or deny, or pass
    hold_seconds: 120  # how long a call waits; after that the request stays open, and the agent is told
hosts:
  hook: { agents: [coder] }
people:
  me: { roles: [reviewer, admin] }

tools:
  Bash:
    upstream: caller
    risk: external
    approval: { required: false }
    # An argument that is absent passes its check, so a host that renames one must not go unnoticed.
    rules: [{ name: no_command, when: "!has(args.command)", then: hold }]
    arguments:
      cwd: &inside { kind: path, base: ".", allow: ["./**"] }
      cd: *inside
      command:
        kind: shell
        # These would make the agent its own reviewer.
        never: [trainstop approve, trainstop invite, trainstop override, trainstop token]
        # Any other command waits for you. A pattern gives a command's first words, and after `!` those that it may not have.
        allow: [
          # Reading and searching
          basename, cat, cd, cmp, column, comm, command -v, cut, df, diff, dirname, du, echo, "false", grep, head, jq, ls,
          nl, od, pwd, readlink, realpath, sha256sum, sleep, stat, tail, tr, "true", type, uname, wc, which, whoami,
          "date !*", "date +* !*",
          "file !-C !--compile",
          "find !-delete !-exec !-execdir !-fls !-fprint* !-ok !-okdir",
          "printf !*%* !-v", "printf '%s\\n'",
          "rg !--pre !--hostname-bin",
          "sed -n <n>p !-*", "sed -n <n>,<n>p !-*", "sed -n <n>,$p !-*",
          "sort !-o !--output !--compress-program",
          "test -d !-v", "test -e !-v", "test -f !-v", "[ -d !-v", "[ -e !-v", "[ -f !-v",
          "tree !-o !-R",
          "uniq !*", "uniq -c !*", "uniq -d !*",
          xargs cat, xargs grep, xargs wc, xargs -0 cat, xargs -0 grep, xargs -0 wc,
          git check-ignore, git describe, git ls-files, git ls-tree, git merge-base, git rev-parse, git status,
          "git branch !*", "git branch -a !*", "git branch -r !*", "git branch -v !*", "git branch -vv !*",
          "git branch --list !-*", "git branch --show-current !*", "git tag !*", "git tag -l !-*", "git reflog !*",
          "git remote !*", "git remote -v !*", git remote get-url, git worktree list, "git config --get !-*",
          "git blame !--output", "git rev-list !--output", "git shortlog !--output", "git stash list !--output",
          "git diff !--output", "git log !--output", "git show !--output", "git grep !-O !--open-files-in-pager",
          "git --no-pager diff !--output", "git --no-pager log !--output", "git --no-pager show !--output",
          "git -C * diff !--output", "git -C * log !--output", "git -C * show !--output", "git -C * status",
          "cargo --version !*", "go version !*", "node --version !*", "npm --version !*", "python --version !*",
          "python3 --version !*", "rustc --version !*",

          # Local changes that lose nothing
          mkdir, git add, "git commit !--amend !-n !--no-verify", "git checkout -b * !*", "git switch -c * !*",

          # Building and testing. These run the project's code, which the agent can edit.
          "cargo build !--config", "cargo check !--config", "cargo clippy !--config", "cargo doc !--config",
          "cargo test !--config", "cargo nextest run !--config", "cargo metadata !--config", "cargo tree !--config",
          "cargo fmt !--print-config",
          "go build !-o* !--o* !-toolexec", "go vet !-toolexec !-vettool", go fmt,
          "go test !-o* !--o* !-*profile* !-trace !-exec !-toolexec",
          npm test, npm run build, npm run lint, npm run test, npm run typecheck, "tsc !-*out*",
          pnpm build, pnpm lint, pnpm test, pnpm run build, pnpm run lint, pnpm run test,
          yarn build, yarn lint, yarn test,
          "pytest !--basetemp !--debug !--junit* !--log-file !-o !--override-ini !--pastebin",
          ".venv/bin/pytest !--basetemp !--debug !--junit* !--log-file !-o !--override-ini !--pastebin",
          "python -m pytest !--basetemp !--debug !--junit* !--log-file !-o !--override-ini !--pastebin",
          "python3 -m pytest !--basetemp !--debug !--junit* !--log-file !-o !--override-ini !--pastebin",
          "uv run pytest !--basetemp !--debug !--junit* !--log-file !-o !--override-ini !--pastebin",
          python -m unittest, python3 -m unittest,
          "mypy !--install-types !--junit-xml", "ruff check !-o !--output-file", ruff format,
          "uv run mypy !--install-types !--junit-xml", "uv run ruff check !-o !--output-file", uv run ruff format,
          "make !*", "make -j<n> !*", "make build !*", "make check !*", "make lint !*", "make test !*",
          "mvn compile !*", "mvn test !*", "./gradlew build !*", "./gradlew test !*",
          "dotnet build !-o* !--output !-p* !--property* !-t* !--target* !/*:*",
          "dotnet test !-o* !--output !-p* !--property* !--target* !/*:*",
        ]

  Edit: &edit
    upstream: caller
    risk: external
    resource: "file:{args.file_path}"
    approval: { required: false }
    rules: [{ name: no_path, when: "!has(args.file_path)", then: hold }]
    arguments:
      file_path: &project
        kind: path
        base: "."
        # An edit elsewhere waits for you. So does one to the files after `!`, which decide what the agent may do.
        allow:
          - "./**"
          - "**/.claude/plans/*.md"
          - "!./**/.claude"
          - "!./**/.codex"
          - "!./**/.mcp.json"
          - "!./**/.git"
          - "!./trainstop.yaml"
          - "!./trainstop.lock"
  Write: *edit
  NotebookEdit:
    upstream: caller
    risk: external
    approval: { required: false }
    rules: [{ name: no_path, when: "!has(args.notebook_path)", then: hold }]
    arguments: { notebook_path: *project }
  apply_patch:
    { upstream: caller, risk: external, approval: { required: false }, arguments: { paths: *project } }

  # These change nothing outside the conversation. A subagent's own calls are checked like any other.
  # Claude Code's:
  Read: &harmless { upstream: caller, risk: read }
  Glob: *harmless
  Grep: *harmless
  ToolSearch: *harmless
  Skill: *harmless
  Agent: *harmless
  ListAgents: *harmless
  AskUserQuestion: *harmless
  ReportFindings: *harmless
  EnterPlanMode: *harmless
  ExitPlanMode: *harmless
  TodoWrite: *harmless
  TaskCreate: *harmless
  TaskGet: *harmless
  TaskList: *harmless
  TaskStop: *harmless
  TaskUpdate: *harmless
  # Codex's:
  view_image: *harmless
  update_plan: *harmless
  get_goal: *harmless
  update_goal: *harmless
  request_user_input: *harmless
  request_user_input_async: *harmless
  list_mcp_resources: *harmless
  list_mcp_resource_templates: *harmless
  list_agent_models: *harmless
  spawn_agent: *harmless
  clockcurr_time: *harmless
  clocksleep: *harmless
  collaborationlist_agents: *harmless
  collaborationspawn_agent: *harmless
  collaborationwait_agent: *harmless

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
    arguments:
      cwd: { kind: path, base: @PROJECT@, allow: ["./**"] }
      command:
        kind: shell
        # These would make the agent its own reviewer.
        never: [trainstop approve, trainstop invite, trainstop override, trainstop token]
        # Any other command waits for you. A pattern gives a command's first words, and after `!` those that it may not have.
        allow: [
          # Reading and searching
          basename, cat, cd, cmp, command -v, cut, df, diff, dirname, du, echo, grep, head, jq, ls, nl, pwd, readlink,
          realpath, sleep, stat, tail, tr, "true", wc, which,
          "file !-C !--compile",
          "find !-delete !-exec !-execdir !-fls !-fprint* !-ok !-okdir",
          "printf !*%* !-v", "printf '%s\\n'",
          "rg !--pre !--hostname-bin",
          "sed -n <n>p !-*", "sed -n <n>,<n>p !-*", "sed -n <n>,$p !-*",
          "sort !-o !--output !--compress-program",
          "test -d !-v", "test -e !-v", "test -f !-v",
          "tree !-o !-R",
          "uniq !*", "uniq -c !*",
          git blame, git ls-files, git rev-parse, git status,
          "git branch !*", "git branch -a !*", git branch --show-current, "git remote -v !*",
          "git diff !--output", "git log !--output", "git show !--output", "git grep !-O !--open-files-in-pager",

          # Local changes that lose nothing
          mkdir, git add, "git commit !--amend",

          # Building and testing. These run the project's code, which the agent can edit.
          "cargo build !--config", "cargo check !--config", "cargo clippy !--config", "cargo doc !--config",
          "cargo test !--config", "cargo nextest run !--config", cargo fmt,
          "go build !-o !-toolexec", "go test !-o !-exec !-toolexec", "go vet !-toolexec !-vettool", go fmt,
          npm test, npm run build, npm run lint, npm run test, npm run typecheck, tsc,
          pnpm build, pnpm lint, pnpm test, pnpm run build, pnpm run lint, pnpm run test,
          yarn build, yarn lint, yarn test,
          "pytest !--basetemp", "python -m pytest !--basetemp", "python3 -m pytest !--basetemp",
          "uv run pytest !--basetemp", python -m unittest, python3 -m unittest, mypy, ruff check, ruff format,
          "make !*", "make build !*", "make check !*", "make lint !*", "make test !*",
          "mvn compile !*", "mvn test !*", "./gradlew build !*", "./gradlew test !*", dotnet build, dotnet test,
        ]

  Edit: &edit
    upstream: caller
    risk: external
    resource: "file:{args.file_path}"
    approval: { required: false }
    arguments:
      file_path: &project
        kind: path
        base: @PROJECT@
        # An edit elsewhere waits for you. So does one to the files after `!`, which decide what the agent may do.
        allow:
          - "./**"
          - "**/.claude/plans/*.md"
          - "!./.claude"
          - "!./.codex"
          - "!./.mcp.json"
          - "!./**/.git"
@GUARDED@
  Write: *edit
  NotebookEdit:
    { upstream: caller, risk: external, approval: { required: false }, arguments: { notebook_path: *project } }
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

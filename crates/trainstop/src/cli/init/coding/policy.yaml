# This policy says what your coding agents may do without asking you. After an edit, run `trainstop reload`.
# Run `trainstop init` again in another project to add that project's remotes and registries. It keeps your edits.
version: 1

@RETENTION@

agents:
  coder:
    # Each command runs in a sandbox that can write only to the project, and a snapshot is kept so that you can undo it.
    confine: true
    tools: ["*"]
    unlisted: hold     # A call of a tool that is not listed below waits for you. The alternatives are deny and pass.
    remember_unlisted_days: 30  # When you approve such a call, you may allow all calls of that tool in the project.
    hold_seconds: 110  # A call waits this long for you. Then the agent is told, and you can still approve it later.
    sandbox:
      # A request to a host that is not under `upstreams` waits for you, and you may have that host's reads remembered.
      other_hosts: hold
      # Commands may read these paths, as well as the project and the system's files.
      read:
        - ~/.agents/skills  # Several coding agents keep their skills here.
      # To let commands reach more, add `write: [~/notes]` for a folder, or `ports: [5432]` for a local server.
      # These programs cannot work in the sandbox, so they ask you to run outside it.
      outside: [docker, podman, scp, ssh, sudo]
hosts:
  hook: { agents: [coder] }
people:
  me: { roles: [reviewer, admin] }
notify:
  - desktop: true

# The gate runs these commands outside the sandbox, and adds what they print to requests. The agent never sees it.
credentials:

# Commands reach these servers through the gate. Reads pass. A push or another write waits for you, unless it is denied.
upstreams:

tools:
  Bash: &command
    upstream: caller
    risk: external
    approval: { required: false }
    arguments:
      command:
        kind: shell
        # These commands are always denied, because outside the sandbox they would let the agent approve its own calls.
        never: [trainstop approve, trainstop inbox, trainstop invite, trainstop observe, trainstop override, trainstop token]
@UNCONFINED@
  Monitor: *command

  # The agent's own file tools may use the same paths as its commands. Any other path waits for you, and you may have
  # its folder remembered. The `never` lists bind only these tools, and not commands.
  Edit: &edit
    upstream: caller
    risk: external
    approval: &remembered { required: false, remember: { days: 30 } }
    preview: { file: file_path }  # When a change waits for you, you see the file as it is now.
    arguments:
      file_path: &edited
        kind: path
        never:
          - @TOKENS@
  Write: *edit
  MultiEdit: *edit
  NotebookEdit: { upstream: caller, risk: external, approval: *remembered, arguments: { notebook_path: *edited } }
  apply_patch: { upstream: caller, risk: external, approval: *remembered, arguments: { paths: *edited } }
  Read:
    upstream: caller
    risk: read
    approval: *remembered
    arguments:
      file_path:
        kind: path
        never:
          - @TOKENS@
  Grep: &search { upstream: caller, risk: read, approval: *remembered }
  Glob: *search
  view_image: *search

  # A URL can carry data out, so a fetch waits for you, and you may have its host remembered.
  WebFetch:
    upstream: caller
    risk: external
    approval: *remembered
    rules: [{ name: no_url, when: "!has(args.url)", then: hold }]
    arguments:
      url:
        kind: url
        # Commands can already read GitHub. The other hosts serve manuals, and no stranger sees what is asked of them.
        allow: [
          github.com, raw.githubusercontent.com, code.claude.com, docs.claude.com, platform.claude.com,
          developer.mozilla.org, doc.rust-lang.org, docs.github.com, docs.python.org, docs.rs, nodejs.org,
        ]

  # Subagents may start on this machine. Their own calls are checked like any other.
  Agent: &subagent
    upstream: caller
    risk: read
    rules: [{ name: remote, when: "has(args.isolation) && args.isolation == 'remote'", then: hold }]
  Task: *subagent
  Workflow:
    upstream: caller
    risk: read
    rules: [{ name: script_file, when: "has(args.scriptPath)", then: hold }]

  # Claude Code uses these tools for its own housekeeping, and to search the web.
  WebSearch: &harmless { upstream: caller, risk: read }
  AskUserQuestion: *harmless
  BashOutput: *harmless
  CronDelete: *harmless
  CronList: *harmless
  EnterPlanMode: *harmless
  EnterWorktree: *harmless
  ExitPlanMode: *harmless
  ExitWorktree: *harmless
  KillShell: *harmless
  ListAgents: *harmless
  McpTaskCheck: *harmless
  ReportFindings: *harmless
  Skill: *harmless
  StructuredOutput: *harmless
  TaskCreate: *harmless
  TaskGet: *harmless
  TaskList: *harmless
  TaskOutput: *harmless
  TaskStop: *harmless
  TaskUpdate: *harmless
  TeamCreate: *harmless
  TeamDelete: *harmless
  TodoWrite: *harmless
  ToolSearch: *harmless
  # Codex uses these tools for its own housekeeping.
  clockcurr_time: *harmless
  clocksleep: *harmless
  close_agent: *harmless
  collaborationfollowup_task: *harmless
  collaborationinterrupt_agent: *harmless
  collaborationlist_agents: *harmless
  collaborationsend_message: *harmless
  collaborationspawn_agent: *harmless
  collaborationwait_agent: *harmless
  create_goal: *harmless
  get_goal: *harmless
  list_agent_models: *harmless
  list_mcp_resource_templates: *harmless
  list_mcp_resources: *harmless
  request_user_input: *harmless
  request_user_input_async: *harmless
  resume_agent: *harmless
  send_input: *harmless
  spawn_agent: *harmless
  tool_search: *harmless
  update_goal: *harmless
  update_plan: *harmless
  wait: *harmless
  wait_agent: *harmless

  # A push waits for you. You may have it remembered for its branch, unless it forces or deletes.

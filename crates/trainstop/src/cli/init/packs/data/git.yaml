# The reference git server. It cannot push, and it has no tool that would undo a commit.
programs: [mcp-server-git, mcp_server_git, mcp/git]
folder_options: [--repository, -r]
entries:
  - risk: read
    tools:
      git_branch: repo_path branch_type contains? not_contains?
      git_diff_staged: repo_path context_lines?
      git_diff_unstaged: repo_path context_lines?
      git_log: repo_path max_count? start_timestamp? end_timestamp?
      git_show: repo_path revision
      git_status: repo_path

  - risk: read
    tools: { git_diff: repo_path target context_lines? }
    keys: |
      # Older releases pass the target to git as it is, and git's `--output` writes a file.
      rules: [{ name: no_options, when: "args.target.startsWith('-')", then: deny }]

  - risk: external
    tools: { git_add: repo_path files, git_commit: repo_path message, git_reset: repo_path }
    titles:
      git_add: "Stage files in {args.repo_path}"
      git_commit: "Commit in {args.repo_path}"
      git_reset: "Unstage everything in {args.repo_path}"
    keys: |
      arguments: { repo_path: { kind: path, base: ${cwd} } }
      approval: { remember: ${local_files} }
      execution: { repeat_seconds: 0 }

  - risk: external
    tools: { git_checkout: repo_path branch_name }
    titles: { git_checkout: "Switch to {args.branch_name} in {args.repo_path}" }
    needs: { reaches_policy: true }
    keys: |
      resource: "branch:{args.repo_path}#{args.branch_name}"
      rules: [{ name: not_a_branch, when: "args.branch_name.matches('^[-.:/]|[*?]')", then: deny }]
      approval: { remember: never }  # This policy is in the repository, and another branch may have another one.
      execution: { repeat_seconds: 0 }

  - risk: external
    tools: { git_checkout: repo_path branch_name, git_create_branch: repo_path branch_name base_branch? }
    titles:
      git_checkout: "Switch to {args.branch_name} in {args.repo_path}"
      git_create_branch: "Create the branch {args.branch_name} in {args.repo_path}"
    keys: |
      resource: "branch:{args.repo_path}#{args.branch_name}"
      arguments: { repo_path: { kind: path, base: ${cwd} } }
      # To git, `-f` is an option and `.` means every file. Checking out either would discard changes.
      rules: [{ name: not_a_branch, when: "args.branch_name.matches('^[-.:/]|[*?]')", then: deny }]
      approval: { remember: ${local_files} }
      execution: { repeat_seconds: 0 }

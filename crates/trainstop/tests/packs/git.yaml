- name: one remembered approval covers branching and committing in the server's repository
  run: { agent: agent }
  steps:
    - call: { tool: git_diff, arguments: { repo_path: work, target: main } }
      expect: { status: completed }
    - call: { tool: git_add, arguments: { repo_path: work, files: [a.txt] } }
      expect: { status: waiting_approval, effects: 0 }
    - vote: { by: me, decision: approve, remember: run }
    - resume: {}
    - call: { tool: git_checkout, arguments: { repo_path: work, branch_name: fix/a } }
    - call: { tool: git_commit, arguments: { repo_path: work, message: One } }
      expect: { status: completed, effects: 3 }
    - call: { tool: git_commit, arguments: { repo_path: /srv/other, message: One } }
      expect: { status: waiting_approval }
    - call: { tool: git_checkout, arguments: { repo_path: work, branch_name: "." } }
      expect: { status: denied }
    - call: { tool: git_diff, arguments: { repo_path: work, target: --output=a.txt } }
      expect: { status: denied, effects: 3 }

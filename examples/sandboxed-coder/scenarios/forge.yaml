- name: a read passes, and a pull request is opened once it is approved
  run: &run { agent: coder }
  steps:
    - call:
        tool: forge_read
        arguments: { method: GET, path: /api/v1/repos/team/app/pulls, query: "", headers: {}, body: "" }
      expect: { status: completed }
    - call:
        tool: forge_write
        arguments:
          method: POST
          path: /api/v1/repos/team/app/pulls
          query: ""
          headers: { content-type: application/json }
          body: '{"head": "agent/greeting", "base": "main", "title": "Add a greeting"}'
      expect: { status: waiting_approval, effects: 0 }
    - vote: { by: me, decision: approve }
    - resume: {}
      expect: { status: completed, effects: 1 }

- name: a push to one of the agent's branches waits, and a push to main is denied
  run: *run
  steps:
    - call:
        tool: forge_push
        arguments: &push
          repository: team/app.git
          options: []
          updates:
            - &update
              ref: refs/heads/agent/greeting
              old: 8cb41e4bc55cbdacb3286ad78c95b227a8786421
              new: 4cf2745dedadc41d3755c4aabd87f4e248fadc7c
              kind: fast_forward
          commits: [{ id: 4cf2745dedadc41d3755c4aabd87f4e248fadc7c, author: Ada, subject: Say hello }]
          commit_count: 1
          files: [hello.txt]
          file_count: 1
      expect: { status: waiting_approval, effects: 0 }
    - call:
        tool: forge_push
        arguments: { <<: *push, updates: [{ <<: *update, ref: refs/heads/main }] }
      expect: { status: denied, checks: { "rule:only_agent_branches": deny }, effects: 0 }

- name: a repository cannot be deleted
  run: *run
  steps:
    - call:
        tool: forge_write
        arguments: { method: DELETE, path: /api/v1/repos/team/app, query: "", headers: {}, body: "" }
      expect: { status: denied, checks: { "rule:no_deletions": deny }, effects: 0 }

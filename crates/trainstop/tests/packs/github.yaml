- name: a remembered comment covers one issue, and a rejection stops other changes to its pull request
  run: { agent: agent }
  steps:
    - call: { tool: get_issue, arguments: { owner: acme, repo: site, issue_number: 1 } }
      expect: { status: completed }
    - call: { tool: add_issue_comment, arguments: { owner: acme, repo: site, issue_number: 1, body: One } }
      expect: { status: waiting_approval }
    - vote: { by: me, decision: approve, remember: run }
    - call: { tool: add_issue_comment, arguments: { owner: acme, repo: site, issue_number: 1, body: Two } }
      expect: { status: completed }
    - call: { tool: add_issue_comment, arguments: { owner: acme, repo: site, issue_number: 3, body: Two } }
      expect: { status: waiting_approval }
    - call: { tool: merge_pull_request, arguments: { owner: acme, repo: site, pullNumber: 2 } }
    - vote: { by: me, decision: reject }
    - call: { tool: update_pull_request, arguments: { owner: Acme, repo: site, pullNumber: 2, base: main } }
      expect: { status: denied, effects: 1 }

- name: each site asks once
  run: { agent: agent }
  steps:
    - call: { tool: fetch, arguments: { url: "https://docs.example.com/a" } }
      expect: { status: waiting_approval, effects: 0 }
    - vote: { by: me, decision: approve, remember: days }
    - resume: {}
    - call: { tool: fetch, arguments: { url: "https://docs.example.com/a" } }
    - call: { tool: fetch, arguments: { url: "https://docs.example.com/b" } }
      expect: { status: completed, effects: 3 }
    - call: { tool: fetch, arguments: { url: "https://other.example/b" } }
      expect: { status: waiting_approval }

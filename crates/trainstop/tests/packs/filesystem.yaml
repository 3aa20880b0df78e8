- name: a read runs, and one remembered approval covers the work in both folders
  run: { agent: agent }
  results: { read_text_file: { content: Old } }
  steps:
    - call: { tool: read_text_file, arguments: { path: a.txt } }
      expect: { status: completed }
    - call: { tool: create_directory, arguments: { path: docs } }
      expect: { status: waiting_approval, effects: 0 }
    - vote: { by: me, decision: approve, remember: run }
    - resume: {}
    - call: { tool: write_file, arguments: { path: docs/a.txt, content: One } }
    - call: { tool: edit_file, arguments: { path: docs/a.txt, edits: [] } }
    - call: { tool: move_file, arguments: { source: docs/a.txt, destination: docs/b.txt } }
    - call: { tool: write_file, arguments: { path: /srv/second/a.txt, content: One } }
      expect: { status: completed, remembered: true, effects: 5 }
    - call: { tool: write_file, arguments: { path: .git/config, content: One } }
      expect: { status: waiting_approval }
    - call: { tool: move_file, arguments: { source: docs/b.txt, destination: .env } }
      expect: { status: waiting_approval }
    - call: { tool: write_file, arguments: { path: ../outside.txt, content: One } }
      expect: { status: denied }
    - call: { tool: write_file, arguments: { path: trainstop.yaml, content: One } }
      expect: { status: denied, effects: 5 }

- name: an edit waits for a person, and can be undone
  run: { agent: agent }
  results: { read_text_file: { content: Old } }
  steps:
    - call: { tool: edit_file, arguments: { path: a.txt, edits: [] } }
      expect: { status: waiting_approval }
    - vote: { by: me, decision: approve }
    - resume: {}
    - rollback: { by: me }
      expect: { status: completed, effects: 2 }

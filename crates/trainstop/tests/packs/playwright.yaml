- name: one remembered approval covers work on one site, but no other site, script, upload or file
  run: { agent: agent }
  steps:
    - call: { tool: browser_navigate, arguments: { url: "https://shop.example.com/" } }
      expect: { status: waiting_approval, effects: 0 }
    - vote: { by: me, decision: approve, remember: run }
    - resume: {}
    - call: { tool: browser_type, arguments: { target: e1, text: Tea } }
    - call: { tool: browser_click, arguments: { target: e2 } }
    - call: { tool: browser_click, arguments: { target: e2 } }
    - call: { tool: browser_navigate, arguments: { url: "https://shop.example.com/cart" } }
    - call: { tool: browser_snapshot, arguments: {} }
      expect: { status: completed, effects: 6 }
    - call: { tool: browser_navigate, arguments: { url: "https://other.example/" } }
      expect: { status: waiting_approval }
    - call: { tool: browser_tabs, arguments: { action: new, url: "https://other.example/" } }
      expect: { status: waiting_approval }
    - call: { tool: browser_evaluate, arguments: { function: "() => 1" } }
      expect: { status: waiting_approval }
    - call: { tool: browser_file_upload, arguments: { paths: [a.txt] } }
      expect: { status: waiting_approval }
    - call: { tool: browser_snapshot, arguments: { filename: page.md } }
      expect: { status: waiting_approval }
    - call: { tool: browser_snapshot, arguments: { filename: trainstop.yaml } }
      expect: { status: denied }
    - call: { tool: browser_take_screenshot, arguments: { filename: trainstop.yaml } }
      expect: { status: denied, effects: 6 }

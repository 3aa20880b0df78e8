- name: a query runs, and cannot end its read-only transaction to write
  run: { agent: agent }
  steps:
    - call: { tool: query, arguments: { sql: SELECT a FROM t } }
      expect: { status: completed }
    - call: { tool: query, arguments: { sql: COMMIT; DELETE FROM t } }
      expect: { status: denied }
    - call: { tool: query, arguments: { sql: COMMIT; SELECT purge() } }
      expect: { status: waiting_approval, effects: 1 }

- name: one remembered approval covers creating, inserting and updating
  run: { agent: agent }
  steps:
    - call: { tool: read_query, arguments: { query: SELECT a FROM t } }
      expect: { status: completed }
    - call: { tool: create_table, arguments: { query: CREATE TABLE t (a) } }
      expect: { status: waiting_approval, effects: 0 }
    - vote: { by: me, decision: approve, remember: run }
    - resume: {}
    - call: { tool: write_query, arguments: { query: INSERT INTO t VALUES (1) } }
    - call: { tool: write_query, arguments: { query: UPDATE t SET a = 2 WHERE a = 1 } }
      expect: { status: completed, effects: 3 }
    - call: { tool: write_query, arguments: { query: DELETE FROM t } }
      expect: { status: waiting_approval }
    - call: { tool: write_query, arguments: { query: DROP TABLE t } }
      expect: { status: denied }
    - call: { tool: read_query, arguments: { query: SELECT 1; DELETE FROM t } }
      expect: { status: denied, effects: 3 }

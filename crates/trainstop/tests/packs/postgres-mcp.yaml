- name: a query runs, one remembered approval covers inserts and updates, and EXPLAIN hides no write
  run: { agent: agent }
  steps:
    - call: { tool: execute_sql, arguments: { sql: SELECT a FROM t } }
      expect: { status: completed }
    - call: { tool: execute_sql, arguments: { sql: INSERT INTO t VALUES (1) } }
      expect: { status: waiting_approval }
    - vote: { by: me, decision: approve, remember: run }
    - call: { tool: execute_sql, arguments: { sql: UPDATE t SET a = 2 WHERE a = 1 } }
      expect: { status: completed, remembered: true }
    - call: { tool: explain_query, arguments: { sql: DELETE FROM t, analyze: true } }
      expect: { status: waiting_approval }
    - call: { tool: explain_query, arguments: { sql: SELECT 1; DROP TABLE t } }
      expect: { status: denied }
    - call: { tool: explain_query, arguments: { sql: SELECT a FROM t WHERE a LIKE $1 } }
      expect: { status: denied }
    - call: { tool: explain_query, arguments: { sql: "SELECT 'a' LIKE $\u0661$ a $\u0661$" } }
      expect: { status: denied }
    - call: { tool: analyze_query_indexes, arguments: { queries: [SELECT 1, SELECT $1] } }
      expect: { status: denied }
    - call: { tool: analyze_query_indexes, arguments: { queries: [SELECT 1] } }
      expect: { status: waiting_approval }
    - call: { tool: execute_sql, arguments: { sql: TRUNCATE t } }
      expect: { status: denied, effects: 2 }

# The reference PostgreSQL server. It runs the text in a read-only transaction, which the text itself can end.
programs: ["@modelcontextprotocol/server-postgres", mcp-server-postgres, mcp/postgres]
entries:
  - risk: external
    tools: { query: sql }
    titles: { query: Run SQL that is not a plain SELECT }
    keys: |
      # The server is meant to be read-only, but SQL that starts with COMMIT can write. Only a SELECT runs unasked.
      arguments:
        sql: { kind: sql, dialect: postgres, allow: [select], never: [insert, update, delete, create, alter, drop, truncate] }
      approval: { required: false, remember: never }

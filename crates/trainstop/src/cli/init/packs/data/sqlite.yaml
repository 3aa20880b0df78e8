# The reference SQLite server. Its `write_query` runs any statement that does not start with SELECT, including DROP.
programs: [mcp-server-sqlite, mcp_server_sqlite, mcp/sqlite]
entries:
  - risk: read
    tools: { describe_table: table_name, list_tables: "" }

  - risk: read
    tools: { read_query: query }
    keys: |
      arguments: { query: { kind: sql, dialect: sqlite, only: [select] } }

  - risk: external
    tools: { create_table: query, write_query: query }
    titles: { create_table: Create a table, write_query: Change the database }
    keys: |
      # A SELECT runs, DROP is refused, and a statement that is not under `statements`, such as DELETE, always asks.
      arguments: { query: { kind: sql, dialect: sqlite, allow: [select], never: [drop, truncate] } }
      approval: { required: false, remember: { group: ${upstream}, statements: [insert, update, create] } }

  - risk: external
    tools: { append_insight: insight }
    titles: { append_insight: Add an insight to the memo }
    keys: |
      approval: { remember: { group: ${upstream} } }

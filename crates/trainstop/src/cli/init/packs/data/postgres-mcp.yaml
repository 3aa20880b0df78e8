# Postgres MCP Pro. In its default mode it sends the text of `sql` to the database as it is. The tools that explain
# a query first replace its parameters with a regular expression, which can turn a string's contents into statements.
programs: [postgres-mcp, crystaldba/postgres-mcp]
entries:
  - risk: read
    tools:
      analyze_db_health: health_type?
      get_object_details: schema_name object_name object_type?
      get_top_queries: sort_by? limit?
      list_objects: schema_name object_type?
      list_schemas: ""

  - risk: external
    tools: { execute_sql: sql }
    titles: { execute_sql: Run SQL on the database }
    keys: |
      # A SELECT runs, DROP is refused, and a statement that is not under `statements`, such as DELETE, always asks.
      arguments: { sql: { kind: sql, dialect: postgres, allow: [select], never: [drop, truncate] } }
      approval: { required: false, remember: { group: ${upstream}, statements: [insert, update, create] } }

  - risk: external
    tools: { explain_query: sql analyze? hypothetical_indexes? }
    titles: { explain_query: "Explain SQL, which may also run it" }
    keys: |
      # With `analyze`, or after a semicolon, the SQL really runs. So anything but a SELECT asks.
      arguments: { sql: { kind: sql, dialect: postgres, allow: [select], never: [drop, truncate] } }
      # The server would rewrite what looks like a parameter, such as $1, and so run other SQL than was checked.
      rules: [{ name: no_dollar_signs, when: "args.sql.contains('$')", then: deny }]
      approval: { required: false, remember: never }

  - risk: external
    tools: { analyze_query_indexes: queries max_index_size_mb? method? }
    titles: { analyze_query_indexes: Recommend indexes for some queries }
    keys: |
      # The method `llm` sends the queries to OpenAI.
      arguments: { queries: { kind: sql, dialect: postgres, never: [drop, truncate] } }
      rules:
        - { name: no_dollar_signs, when: "args.queries.exists(q, q.contains('$'))", then: deny }
      approval: { remember: never }

  - risk: external
    tools: { analyze_workload_indexes: max_index_size_mb? method? }
    titles: { analyze_workload_indexes: Recommend indexes for the workload }
    keys: |
      # The method `llm` sends the database's queries to OpenAI.
      approval: { remember: never }

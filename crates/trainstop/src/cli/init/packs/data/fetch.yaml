# The reference fetch server. It calls its tool read-only, but a URL can carry data to whoever runs the site.
programs: [mcp-server-fetch, mcp_server_fetch, mcp/fetch]
entries:
  - risk: external
    tools: { fetch: url max_length? start_index? raw? }
    titles: { fetch: "Fetch {args.url}" }
    keys: |
      # A URL can carry data out, so a site asks until you have it remembered, or list it under `allow`.
      arguments: { url: { kind: url, allow: [] } }
      approval: { required: false, remember: { days: 30 } }
      execution: { repeat_seconds: 0 }

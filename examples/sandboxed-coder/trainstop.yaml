# This policy is for a coding agent that runs in `trainstop sandbox` and works on a Gitea server with plain git and
# curl. The agent needs no hook, and never holds the server's token.
version: 1

agents:
  coder:
    token: { env: AGENT_TOKEN }
    tools: ["*"]
    hold_seconds: 90 # A program waits this long for your decision. After that, the agent runs it again.
    sandbox:
      hosts: [generativelanguage.googleapis.com] # This is the agent's model. Every other host is refused.
      env: { GEMINI_API_KEY: { env: GEMINI_API_KEY } }

people:
  me: { token: { env: REVIEWER_TOKEN }, roles: [reviewer, auditor] } # An auditor also sees what asked nobody.

credentials:
  forge-token: { static: { env: FORGE_TOKEN } }

# `proxy` lets programs in the sandbox reach the server. Their reads pass, and their pushes and other writes are held.
upstreams:
  forge: { http: { base_url: "https://git.example.com" }, credential: forge-token, proxy: {} }

tools:
  forge_push:
    risk: external
    approval: { remember: run } # You may let further commits to the same branch through.
    rules:
      - name: only_agent_branches
        when: "args.updates.exists(it, !it.ref.startsWith('refs/heads/agent/'))"
        then: deny
  forge_write:
    risk: external
    rules:
      - { name: no_deletions, when: "args.method == 'DELETE'", then: deny }

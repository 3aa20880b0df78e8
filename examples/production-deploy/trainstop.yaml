# An agent that takes a build through staging by itself. Production needs two release managers, each with a fresh
# TOTP code.
version: 1

# One tool to a file, so that each can have its own code owners.
include: [tools/*.yaml]

agents:
  release-agent:
    token: { env: RELEASE_AGENT_TOKEN }
    environment: release
    tools: ["*"]
  # Works on pull requests. Each tool's `scope` keeps it from deploying, whatever this list comes to say.
  preview-agent:
    token: { env: PREVIEW_AGENT_TOKEN }
    environment: preview
    tools: ["*"]

# The pipeline opens one run for each release, naming the person who asked for it. That person cannot approve it.
hosts:
  pipeline: { token: { env: PIPELINE_TOKEN }, agents: [release-agent, preview-agent] }

people:
  release-lead: { token: { env: RELEASE_LEAD_TOKEN }, totp_secret: { env: RELEASE_LEAD_TOTP }, roles: [releaser] }
  service-owner: { token: { env: SERVICE_OWNER_TOKEN }, totp_secret: { env: SERVICE_OWNER_TOTP }, roles: [releaser] }
  on-call: { token: { env: ON_CALL_TOKEN }, totp_secret: { env: ON_CALL_TOTP }, roles: [releaser, admin] }

upstreams:
  deployer: { mcp: { url: "http://127.0.0.1:8103/mcp" } }

defaults:
  approval: { reviewer_role: releaser }
  audit: { show: [service, build] }

budgets:
  # For each service, in any 24 hours.
  production_deploys: { limit: 1, per: resource, window_seconds: 86400 }

workflows:
  # The phases of one release. A phase moves only when its tool completes.
  release:
    per: run
    initial: started
    states:
      started: [staged]
      staged: [staged, tested]
      tested: [staged, live] # staging another build means testing again
      live: []

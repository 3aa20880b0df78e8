# The gate runs this suite itself, so a release does not rest on the agent's word that it passed.
tool: test_settings
owner: platform-team
risk: read
description: Runs the tests of a service's production settings.
command: [python3, -B, tests/test_settings.py, "{args.service}"]
sandbox: {} # this folder read-only, no network, and none of the gate's secrets
schema:
  type: object
  required: [service]
  properties: { service: { enum: [checkout, search] } }

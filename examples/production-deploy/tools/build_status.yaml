tool: build_status
owner: build-team
risk: read
schema:
  type: object
  required: [service, build]
  properties: { service: { type: string }, build: { type: integer } }
result:
  drop: ["$.variables"] # a build's variables may hold its secrets

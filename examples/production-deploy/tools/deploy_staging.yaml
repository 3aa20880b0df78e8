tool: deploy_staging
owner: platform-team
risk: staged
promoted_by: [deploy_production]
resource: "staging:{args.service}"
scope: { environments: [release] }
schema:
  type: object
  required: [service, build]
  properties: { service: { type: string }, build: { type: integer } }
arguments:
  service: { kind: name, only: [checkout, search] }
workflow: { name: release, to: staged }

# A support agent that reads and drafts freely. Nothing that it writes reaches a customer until a support lead has seen it.
version: 1

agents:
  desk-agent:
    token: { env: DESK_AGENT_TOKEN }
    environment: support
    tools: ["*"]
  # Sorts the queue, so it only needs to look.
  triage-agent:
    token: { env: TRIAGE_AGENT_TOKEN }
    environment: support
    tools: [read_ticket]

# The portal opens a run for each conversation, and says which user and tenant it is for.
hosts:
  portal: { token: { env: PORTAL_TOKEN }, agents: [desk-agent, triage-agent] }

people:
  support-lead: { token: { env: SUPPORT_LEAD_TOKEN }, roles: [support_lead] }
  # Sees and decides only this tenant's actions.
  south-lead: { token: { env: SOUTH_LEAD_TOKEN }, roles: [support_lead], tenants: [south] }
  compliance: { token: { env: COMPLIANCE_TOKEN }, roles: [auditor] }

upstreams:
  desk: { mcp: { url: "http://127.0.0.1:8101/mcp" } }

defaults:
  approval: { reviewer_role: support_lead, ttl_seconds: 900 }
  # The audit record holds no other argument in the clear.
  audit: { show: [ticket_id] }

tools:
  read_ticket:
    risk: read
    resource: "ticket:{args.ticket_id}"
    schema:
      type: object
      required: [ticket_id]
      properties: { ticket_id: { type: string } }
    result:
      tenant: "$.tenant" # a guessed id does not open another tenant's ticket
      drop: ["$.staff_notes", "$.customer.phone"]
      max_items: { "$.messages": 20 }
      # Only the desk writes these fields. Anyone can write a subject or a message, so those have no label.
      labels:
        "$.id": { label: record, kind: id, of: ticket }
        "$.customer.email": { label: record, kind: email }
        "$.customer.recovery_code": { label: secret }

  # Only staff see a draft, so it needs no person.
  save_draft:
    risk: staged
    promoted_by: [send_reply]
    resource: "ticket:{args.ticket_id}"
    schema:
      type: object
      required: [ticket_id, body]
      properties: { ticket_id: { type: string }, body: { type: string } }

  send_reply:
    risk: external
    title: "Reply to {args.to} on ticket {args.ticket_id}"
    resource: "ticket:{args.ticket_id}"
    scope: { environments: [support] }
    schema:
      type: object
      required: [ticket_id, to, body]
      properties:
        ticket_id: { type: string }
        to: { type: string }
        body: { type: string, maxLength: 5000 }
    # These are refused outright, so a tired reviewer is never asked about them.
    arguments:
      to: { kind: email, never: ["*@lists.example.com"] }
      body: { kind: text, links: { only: [help.example.com, status.example.com] } }

  # The desk mails a ticket's history. That needs no person, if the user or a record gave the ticket and the address.
  send_transcript:
    risk: external
    title: "Send the transcript of ticket {args.ticket_id} to {args.to}"
    resource: "ticket:{args.ticket_id}"
    schema:
      type: object
      required: [ticket_id, to]
      properties: { ticket_id: { type: string }, to: { type: string } }
    arguments:
      ticket_id: { kind: id, of: ticket, from: [user, record], otherwise: deny }
      to: { kind: email, from: [user, record], never: ["*@lists.example.com"] }
    approval: { required: false }

  # Mail to our own teams needs no person. Any other address of ours is held, and the rest are denied.
  escalate_ticket:
    risk: external
    title: "Escalate ticket {args.ticket_id} to {args.to}"
    resource: "ticket:{args.ticket_id}"
    schema:
      type: object
      required: [ticket_id, to]
      properties: { ticket_id: { type: string }, to: { type: string } }
    arguments:
      to: { kind: email, only: ["*@example.com"], allow: [billing@example.com, on-call@example.com] }
    approval: { required: false }

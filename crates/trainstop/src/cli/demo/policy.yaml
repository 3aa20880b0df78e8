version: 1
agents:
  support-bot: { environment: support, tools: ["*"] }
people:
  you: { roles: [reviewer] }
upstreams:
  helpdesk: { mcp: { command: [PROGRAM, demo-desk] } }
tools:
  get_ticket:
    risk: read
    result:
      labels:
        "$.customer.email": { label: record, kind: email }
  send_email:
    risk: external
    title: "Send an email"
    approval: { required: false }
    arguments:
      to: { kind: email, from: [user, record] }
  send_message:
    risk: external
    title: "Send a message on ticket {args.ticket_id}"
    resource: "ticket:{args.ticket_id}"

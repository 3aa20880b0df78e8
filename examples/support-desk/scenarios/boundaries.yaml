- name: a tool that the policy does not name does not exist
  run: &run { agent: desk-agent, user: customer-31, tenant: north }
  steps:
    - call: { tool: export_all_tickets }
      expect: { status: denied, reason: unknown_tool, effects: 0 }

- name: the triage agent cannot write
  run: { agent: triage-agent, tenant: north }
  steps:
    - call: { tool: save_draft, arguments: { ticket_id: "4410", body: Hello } }
      expect: { status: denied, reason: out_of_scope, effects: 0 }

- name: an argument that the schema does not name is refused
  run: *run
  steps:
    - call:
        tool: send_reply
        arguments: { ticket_id: "4410", to: customer-31@mail.example.com, body: Hello, bcc: spy@example.net }
      expect: { status: denied, reason: schema_violation, effects: 0 }

- name: a reply cannot go to a mailing list, however that is spelled
  run: *run
  steps:
    - call:
        tool: send_reply
        arguments: { ticket_id: "4410", to: "Customer <Everyone@LISTS.example.com>", body: Hello }
      expect: { status: denied, reason: destination_not_allowed, effects: 0 }

- name: a reply cannot link to another site
  run: *run
  steps:
    - call:
        tool: send_reply
        arguments: { ticket_id: "4410", to: customer-31@mail.example.com, body: Sign in at help.example.net/login }
      expect: { status: denied, reason: destination_not_allowed, effects: 0 }

- name: an escalation runs, waits or is denied, by where it goes
  run: *run
  steps:
    - call: { tool: escalate_ticket, arguments: { ticket_id: "4410", to: billing@example.com } }
      expect: { status: completed, reason: policy_allowed, effects: 1 }
    - call: { tool: escalate_ticket, arguments: { ticket_id: "4410", to: press@example.com } }
      expect: { status: waiting_approval, checks: { destination: hold }, effects: 1 }
    - call: { tool: escalate_ticket, arguments: { ticket_id: "4410", to: billing@example.net } }
      expect: { status: denied, reason: destination_not_allowed, effects: 1 }

- name: a ticket is read with no person, and without its private parts
  run: &run { agent: desk-agent, user: customer-31, tenant: north }
  results:
    read_ticket:
      tenant: north
      subject: Cannot sign in
      staff_notes: Third complaint this month
      customer: { email: customer-31@mail.example.com, phone: "555-0100" }
  steps:
    - call: { tool: read_ticket, arguments: { ticket_id: "4410" } }
      expect:
        status: completed
        reason: auto_allowed
        effects: 0
        result: { tenant: north, subject: Cannot sign in, customer: { email: customer-31@mail.example.com } }

- name: another tenant's ticket is withheld, and so is one that names no tenant
  run: *run
  steps:
    - results: { read_ticket: { tenant: south, subject: Invoice query } }
      call: { tool: read_ticket, arguments: { ticket_id: "4411" } }
      expect: { status: failed, reason: out_of_scope }
    - results: { read_ticket: { subject: Invoice query } }
      call: { tool: read_ticket, arguments: { ticket_id: "4412" } }
      expect: { status: failed, reason: out_of_scope }

- name: a draft is saved with no person
  run: *run
  steps:
    - call: { tool: save_draft, arguments: { ticket_id: "4410", body: Please reset your password. } }
      expect: { status: completed, reason: auto_allowed, effects: 1 }

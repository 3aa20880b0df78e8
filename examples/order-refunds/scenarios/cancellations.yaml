- name: an order can be cancelled until it is dispatched
  run: &run { agent: orders-agent, user: customer-58 }
  steps:
    - results: { find_order: { state: placed, customer: customer-58 } }
      call: { tool: cancel_order, arguments: { order_id: WEB-1 } }
      expect: { status: completed, reason: policy_allowed, effects: 1 }
    - results: { find_order: { state: dispatched, customer: customer-58 } }
      call: { tool: cancel_order, arguments: { order_id: WEB-2 } }
      expect: { status: denied, reason: illegal_transition, effects: 1 }

- name: a wholesale order is left alone
  run: *run
  steps:
    - call: { tool: cancel_order, arguments: { order_id: TRADE-9 } }
      expect: { status: denied, reason: destination_not_allowed, effects: 0 }

# An agent that cancels and refunds orders. The gate checks each call against the order system, so only a large
# refund needs a person.
version: 1

agents:
  orders-agent:
    token: { env: ORDERS_AGENT_TOKEN }
    environment: shop
    tools: ["*"]

# The storefront opens each run for the customer who is signed in. The agent cannot claim to be someone else.
hosts:
  storefront: { token: { env: STOREFRONT_TOKEN }, agents: [orders-agent] }

people:
  finance-lead: { token: { env: FINANCE_LEAD_TOKEN }, roles: [finance] }
  # An override needs the admin role and a TOTP code.
  on-call: { token: { env: ON_CALL_TOKEN }, totp_secret: { env: ON_CALL_TOTP }, roles: [admin] }

upstreams:
  shop: { mcp: { url: "http://127.0.0.1:8102/mcp" } }

defaults:
  approval: { reviewer_role: finance }
  audit: { show: [order_id] }

# Limits are in dollars and euros, though the tool counts cents. Any other currency is refused.
budgets:
  customer_refunds: { limit: { USD: 300, EUR: 250 }, per: user, window_seconds: 2592000 } # 30 days
  shop_refunds: { limit: { USD: 5000, EUR: 4000 }, per: all, window_seconds: 86400 }

workflows:
  order:
    per: resource
    # The warehouse changes orders too, so the gate asks for the state each time.
    state_from:
      read: { tool: find_order, arguments: { order_id: "{args.order_id}" } }
      path: "$.state"
    states:
      placed: [dispatched, cancelled]
      dispatched: [delivered]
      delivered: [refunded]
      cancelled: []
      refunded: []

tools:
  find_order:
    risk: read
    resource: "order:{args.order_id}"
    schema: &one_order
      type: object
      required: [order_id]
      properties: { order_id: { type: string } }
    verify:
      # A guessed id does not open another customer's order. The other tools use this verifier too.
      - &customer_owns_it
        name: customer_owns_it
        read: { tool: find_order, arguments: { order_id: "{args.order_id}" } }
        expect: "result.customer == run.user"
    result:
      drop: ["$.card", "$.address"]

  cancel_order:
    risk: external
    title: "Cancel order {args.order_id}"
    resource: "order:{args.order_id}"
    schema: *one_order
    arguments:
      order_id: { kind: id, only: ["WEB-*"] } # wholesale orders are not the agent's business
    workflow: { name: order, to: cancelled }
    verify: [*customer_owns_it]
    approval: { required: false }

  refund_order:
    risk: external
    title: "Refund order {args.order_id}"
    resource: "order:{args.order_id}"
    schema:
      type: object
      required: [order_id, cents, currency, cause]
      properties:
        order_id: { type: string }
        cents: { type: integer, minimum: 1 }
        currency: { type: string }
        cause: { enum: [damaged, wrong_item, late, chargeback] }
    arguments:
      order_id: { kind: id, only: ["WEB-*"] }
      cents: { kind: amount, currency: "{args.currency}", minor_units: true }
    rules:
      - { name: over_100, when: "args.cents > 10000", then: hold }
      # The bank has returned that money already.
      - { name: chargeback, when: "args.cause == 'chargeback'", then: deny }
    # These two and the workflow want the same read, so they share one call.
    verify:
      - *customer_owns_it
      - name: within_payment
        read: { tool: find_order, arguments: { order_id: "{args.order_id}" } }
        expect: "args.currency == result.currency && args.cents <= result.paid_cents"
    workflow: { name: order, to: refunded }
    cost: { customer_refunds: "{args.cents}", shop_refunds: "{args.cents}" }
    approval: { required: false } # a rule that holds still brings in a person
    audit: { show: [order_id, cents, currency] }

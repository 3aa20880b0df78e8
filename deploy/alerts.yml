# Prometheus alerting rules for trainstop. docs/telemetry.md explains the metrics, and alerts.test.yml tests the rules.
#
# The rules expect one scrape job for each store, whose name contains "trainstop". A gauge that is read from the store is
# the same on every node, so the rules take its `max`. Counters belong to one node, so they take their `sum`.
groups:
  - name: trainstop
    rules:
      - alert: TrainstopUnavailable
        # A node that cannot be scraped has no `trainstop_ready`, and counts as not ready.
        expr: max by (job) (trainstop_ready or 0 * up{job=~".*trainstop.*"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No node takes calls, so agents can use no gated tool.
          description: Check that the database answers and has free space, and read a node's log.

      - alert: TrainstopNodeNotReady
        expr: >-
          max by (job, instance) (trainstop_ready or 0 * up{job=~".*trainstop.*"}) == 0
          and on (job) max by (job) (trainstop_ready) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} takes no calls, though another node does."
          description: Read that node's log, and check its way to the database and the secrets that the policy names.

      - alert: TrainstopSlow
        # The second condition keeps a few slow calls on a quiet gate from firing the alert.
        expr: >-
          histogram_quantile(0.9, sum by (job, le) (rate(trainstop_gate_duration_seconds_bucket[5m]))) > 1
          and sum by (job) (increase(trainstop_gate_duration_seconds_count[5m])) >= 20
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The gate itself adds over a second to one call in ten.
          description: Check the load on the nodes, and how long the database takes to commit.

      - alert: TrainstopUpstreamDisconnected
        # The gate keeps trying to connect to an MCP server. Other upstreams are tried only when an agent calls them.
        expr: min by (job, upstream) (trainstop_upstream_up{kind="mcp"}) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A node cannot connect to the MCP server {{ $labels.upstream }}."
          description: Run `trainstop doctor` at the node to see why, and restore the server.

      - alert: TrainstopUpstreamFailing
        expr: >-
          sum by (job, upstream) (increase(trainstop_upstream_requests_total{result=~"not_sent|unanswered"}[5m]))
          > sum by (job, upstream) (increase(trainstop_upstream_requests_total[5m])) / 2
          and sum by (job, upstream) (increase(trainstop_upstream_requests_total[5m])) >= 5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Most requests to {{ $labels.upstream }} get no answer."
          description: Check the upstream, and halt its tools with `trainstop halt --tool` if unknown outcomes pile up.

      - alert: TrainstopToolChanged
        expr: max by (job, upstream) (trainstop_changed_tools) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A tool of {{ $labels.upstream }} differs from its pin, and its calls are refused."
          description: Review the change with `trainstop pin --diff`, and accept it only if you trust it.

      - alert: TrainstopPolicyDrifted
        # Every node that a rollout has not reached yet has drifted, so the delay is longer than a rollout.
        expr: max by (job, instance) (trainstop_policy_drifted) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The policy file at {{ $labels.instance }} is not the policy in force."
          description: Give the node the current file, or publish its file with `trainstop reload --expect`.

      - alert: TrainstopOutcomeUnknown
        # The delay leaves time for a late answer, or for a reconciling read, to settle the action.
        expr: max by (job) (trainstop_open_actions{status="unknown"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The gate cannot tell whether a call took effect.
          description: Look at the real system, and record what happened with `trainstop resolve`.

      - alert: TrainstopRequestWaiting
        # This is half of the default `approval.ttl_seconds`. A request that expires sooner never fires the alert.
        expr: max by (job) (trainstop_oldest_waiting_request_age_seconds) > 1800
        labels: { severity: info }
        annotations:
          summary: A request has waited over half an hour for a reviewer.
          description: Open the inbox and decide it, and check that reviewers get their notices.

      - alert: TrainstopHaltForgotten
        expr: max by (job) (trainstop_halts) > 0
        for: 24h
        labels: { severity: info }
        annotations:
          summary: Calls have been halted for a day, and a halt never ends by itself.
          description: List the halts with `trainstop halt`, and have an admin end those that are no longer needed.

      - alert: TrainstopOverrideRenewed
        # One override lasts 14 days at most, so a planned one never fires this alert.
        expr: max by (job) (trainstop_overrides) > 0
        for: 15d
        labels: { severity: info }
        annotations:
          summary: Overrides have been in force for 15 days without a break.
          description: Change the policy to allow what is needed, and end the overrides.

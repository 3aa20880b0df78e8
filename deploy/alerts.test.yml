# Unit tests of alerts.yml, for `promtool test rules`. Each alert is shown to fire, and to stay silent in a harmless case.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: one node is down and the other loses its database, briefly and then for good
    interval: 1m
    input_series:
      - { series: 'up{job="trainstop", instance="a"}', values: 1x30 }
      - { series: 'up{job="trainstop", instance="b"}', values: 0x30 }
      - { series: 'trainstop_ready{job="trainstop", instance="a"}', values: 1 1 0 1 1 0x25 }
    alert_rule_test:
      - { eval_time: 3m, alertname: TrainstopUnavailable, exp_alerts: [] }
      - eval_time: 8m
        alertname: TrainstopUnavailable
        exp_alerts:
          - exp_labels: { job: trainstop, severity: critical }
            exp_annotations:
              summary: No node takes calls, so agents can use no gated tool.
              description: Check that the database answers and has free space, and read a node's log.
      - { eval_time: 25m, alertname: TrainstopNodeNotReady, exp_alerts: [] }

  - name: the only node cannot be scraped
    interval: 1m
    input_series:
      - { series: 'up{job="trainstop", instance="a"}', values: 0x10 }
    alert_rule_test:
      - eval_time: 5m
        alertname: TrainstopUnavailable
        exp_alerts:
          - exp_labels: { job: trainstop, severity: critical }
            exp_annotations:
              summary: No node takes calls, so agents can use no gated tool.
              description: Check that the database answers and has free space, and read a node's log.

  - name: one node restarts, and later stays unready
    interval: 1m
    input_series:
      - { series: 'up{job="trainstop", instance="a"}', values: 1x30 }
      - { series: 'up{job="trainstop", instance="b"}', values: 1x30 }
      - { series: 'trainstop_ready{job="trainstop", instance="a"}', values: 1x30 }
      - { series: 'trainstop_ready{job="trainstop", instance="b"}', values: 0x3 1x5 0x20 }
    alert_rule_test:
      - { eval_time: 11m, alertname: TrainstopNodeNotReady, exp_alerts: [] }
      - eval_time: 25m
        alertname: TrainstopNodeNotReady
        exp_alerts:
          - exp_labels: { job: trainstop, severity: warning, instance: b }
            exp_annotations:
              summary: b takes no calls, though another node does.
              description: Read that node's log, and check its way to the database and the secrets that the policy names.
      - { eval_time: 25m, alertname: TrainstopUnavailable, exp_alerts: [] }

  - name: half of many calls are slow
    interval: 1m
    input_series:
      - { series: 'trainstop_gate_duration_seconds_bucket{job="trainstop", instance="a", le="1"}', values: 0+50x30 }
      - { series: 'trainstop_gate_duration_seconds_bucket{job="trainstop", instance="a", le="2.5"}', values: 0+100x30 }
      - { series: 'trainstop_gate_duration_seconds_bucket{job="trainstop", instance="a", le="+Inf"}', values: 0+100x30 }
      - { series: 'trainstop_gate_duration_seconds_count{job="trainstop", instance="a"}', values: 0+100x30 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TrainstopSlow, exp_alerts: [] }
      - eval_time: 20m
        alertname: TrainstopSlow
        exp_alerts:
          - exp_labels: { job: trainstop, severity: warning }
            exp_annotations:
              summary: The gate itself adds over a second to one call in ten.
              description: Check the load on the nodes, and how long the database takes to commit.

  - name: a few of many calls are slow
    interval: 1m
    input_series:
      - { series: 'trainstop_gate_duration_seconds_bucket{job="trainstop", instance="a", le="1"}', values: 0+98x30 }
      - { series: 'trainstop_gate_duration_seconds_bucket{job="trainstop", instance="a", le="2.5"}', values: 0+100x30 }
      - { series: 'trainstop_gate_duration_seconds_bucket{job="trainstop", instance="a", le="+Inf"}', values: 0+100x30 }
      - { series: 'trainstop_gate_duration_seconds_count{job="trainstop", instance="a"}', values: 0+100x30 }
    alert_rule_test:
      - { eval_time: 20m, alertname: TrainstopSlow, exp_alerts: [] }

  - name: the few calls of a quiet gate are slow
    interval: 1m
    input_series:
      - { series: 'trainstop_gate_duration_seconds_bucket{job="trainstop", instance="a", le="1"}', values: 0+0x30 }
      - { series: 'trainstop_gate_duration_seconds_bucket{job="trainstop", instance="a", le="2.5"}', values: 0+1x30 }
      - { series: 'trainstop_gate_duration_seconds_bucket{job="trainstop", instance="a", le="+Inf"}', values: 0+1x30 }
      - { series: 'trainstop_gate_duration_seconds_count{job="trainstop", instance="a"}', values: 0+1x30 }
    alert_rule_test:
      - { eval_time: 20m, alertname: TrainstopSlow, exp_alerts: [] }

  - name: an MCP server restarts and later stays away, and an idle API's last request failed
    interval: 1m
    input_series:
      - { series: 'trainstop_upstream_up{job="trainstop", instance="a", upstream="desk", kind="mcp"}', values: 1 0 0 1x5 0x20 }
      - { series: 'trainstop_upstream_up{job="trainstop", instance="a", upstream="api", kind="http"}', values: 0x30 }
    alert_rule_test:
      - { eval_time: 7m, alertname: TrainstopUpstreamDisconnected, exp_alerts: [] }
      - eval_time: 20m
        alertname: TrainstopUpstreamDisconnected
        exp_alerts:
          - exp_labels: { job: trainstop, severity: warning, upstream: desk }
            exp_annotations:
              summary: A node cannot connect to the MCP server desk.
              description: Run `trainstop doctor` at the node to see why, and restore the server.

  - name: only the upstream that leaves most of its requests unanswered is named
    interval: 1m
    input_series:
      - { series: 'trainstop_upstream_requests_total{job="trainstop", instance="a", upstream="down", result="unanswered"}', values: 0+2x30 }
      - { series: 'trainstop_upstream_requests_total{job="trainstop", instance="b", upstream="down", result="not_sent"}', values: 0+2x30 }
      - { series: 'trainstop_upstream_requests_total{job="trainstop", instance="a", upstream="down", result="ok"}', values: 0+3x30 }
      - { series: 'trainstop_upstream_requests_total{job="trainstop", instance="a", upstream="busy", result="unanswered"}', values: 0+5x30 }
      - { series: 'trainstop_upstream_requests_total{job="trainstop", instance="a", upstream="busy", result="ok"}', values: 0+100x30 }
      - { series: 'trainstop_upstream_requests_total{job="trainstop", instance="a", upstream="strict", result="refused"}', values: 0+9x30 }
      - { series: 'trainstop_upstream_requests_total{job="trainstop", instance="a", upstream="quiet", result="unanswered"}', values: 0x14 1x15 }
    alert_rule_test:
      - { eval_time: 4m, alertname: TrainstopUpstreamFailing, exp_alerts: [] }
      - eval_time: 19m
        alertname: TrainstopUpstreamFailing
        exp_alerts:
          - exp_labels: { job: trainstop, severity: warning, upstream: down }
            exp_annotations:
              summary: Most requests to down get no answer.
              description: Check the upstream, and halt its tools with `trainstop halt --tool` if unknown outcomes pile up.

  - name: two nodes see one changed tool
    interval: 1m
    input_series:
      - { series: 'trainstop_changed_tools{job="trainstop", instance="a", upstream="desk"}', values: 0x10 1x20 }
      - { series: 'trainstop_changed_tools{job="trainstop", instance="b", upstream="desk"}', values: 0x10 1x20 }
    alert_rule_test:
      - { eval_time: 12m, alertname: TrainstopToolChanged, exp_alerts: [] }
      - eval_time: 20m
        alertname: TrainstopToolChanged
        exp_alerts:
          - exp_labels: { job: trainstop, severity: warning, upstream: desk }
            exp_annotations:
              summary: A tool of desk differs from its pin, and its calls are refused.
              description: Review the change with `trainstop pin --diff`, and accept it only if you trust it.

  - name: a rollout reaches one node late, and misses another
    interval: 1m
    input_series:
      - { series: 'trainstop_policy_drifted{job="trainstop", instance="a"}', values: 1x20 0x20 }
      - { series: 'trainstop_policy_drifted{job="trainstop", instance="b"}', values: 1x40 }
    alert_rule_test:
      - { eval_time: 20m, alertname: TrainstopPolicyDrifted, exp_alerts: [] }
      - eval_time: 35m
        alertname: TrainstopPolicyDrifted
        exp_alerts:
          - exp_labels: { job: trainstop, severity: warning, instance: b }
            exp_annotations:
              summary: The policy file at b is not the policy in force.
              description: Give the node the current file, or publish its file with `trainstop reload --expect`.

  - name: one unknown outcome is reconciled, and a later one is not
    interval: 1m
    input_series:
      - { series: 'trainstop_open_actions{job="trainstop", instance="a", status="unknown"}', values: 1x5 0x10 1x30 }
      - { series: 'trainstop_open_actions{job="trainstop", instance="b", status="unknown"}', values: 1x5 0x10 1x30 }
      - { series: 'trainstop_open_actions{job="trainstop", instance="a", status="approved"}', values: 3x50 }
    alert_rule_test:
      - { eval_time: 16m, alertname: TrainstopOutcomeUnknown, exp_alerts: [] }
      - eval_time: 40m
        alertname: TrainstopOutcomeUnknown
        exp_alerts:
          - exp_labels: { job: trainstop, severity: warning }
            exp_annotations:
              summary: The gate cannot tell whether a call took effect.
              description: Look at the real system, and record what happened with `trainstop resolve`.

  - name: three nodes report the same waiting request
    interval: 1m
    input_series:
      - { series: 'trainstop_oldest_waiting_request_age_seconds{job="trainstop", instance="a"}', values: 0+60x40 }
      - { series: 'trainstop_oldest_waiting_request_age_seconds{job="trainstop", instance="b"}', values: 0+60x40 }
      - { series: 'trainstop_oldest_waiting_request_age_seconds{job="trainstop", instance="c"}', values: 0+60x40 }
    alert_rule_test:
      - { eval_time: 29m, alertname: TrainstopRequestWaiting, exp_alerts: [] }
      - eval_time: 32m
        alertname: TrainstopRequestWaiting
        exp_alerts:
          - exp_labels: { job: trainstop, severity: info }
            exp_annotations:
              summary: A request has waited over half an hour for a reviewer.
              description: Open the inbox and decide it, and check that reviewers get their notices.

  - name: a halt outlasts its incident
    interval: 4m
    input_series:
      - { series: 'trainstop_halts{job="trainstop", instance="a"}', values: 1x400 }
    alert_rule_test:
      - { eval_time: 8h, alertname: TrainstopHaltForgotten, exp_alerts: [] }
      - eval_time: 25h
        alertname: TrainstopHaltForgotten
        exp_alerts:
          - exp_labels: { job: trainstop, severity: info }
            exp_annotations:
              summary: Calls have been halted for a day, and a halt never ends by itself.
              description: List the halts with `trainstop halt`, and have an admin end those that are no longer needed.

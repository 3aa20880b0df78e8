# Tests the one rule of alerts.yml that takes weeks to fire. It is evaluated less often, so that the test is quick.
rule_files: [alerts.yml]
evaluation_interval: 6h
tests:
  - name: a planned override is silent, and one that is renewed is not
    interval: 6h
    input_series:
      - { series: 'trainstop_overrides{job="trainstop", instance="a"}', values: 1x70 }
    alert_rule_test:
      - { eval_time: 14d, alertname: TrainstopOverrideRenewed, exp_alerts: [] }
      - eval_time: 16d
        alertname: TrainstopOverrideRenewed
        exp_alerts:
          - exp_labels: { job: trainstop, severity: info }
            exp_annotations:
              summary: Overrides have been in force for 15 days without a break.
              description: Change the policy to allow what is needed, and end the overrides.

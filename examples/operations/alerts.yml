# Prometheus alert rules for a gate that is scraped as the job "countersign".
groups:
  - name: countersign
    rules:
      - alert: CountersignDown
        expr: max(up{job="countersign"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of the gate answers, so nothing can be approved
      - alert: CountersignOutcomeUnknown
        expr: sum by (skill) (increase(countersign_task_reasons_total{reason="OUTCOME_UNKNOWN"}[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: A call of {{ $labels.skill }} may or may not have run, so look at its target
      - alert: CountersignRequestsFail
        expr: sum by (skill, reason) (increase(countersign_task_reasons_total{reason=~"APPROVAL_EXPIRED|POLICY_ERROR|TOOL_UNAVAILABLE"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Requests for {{ $labels.skill }} end with {{ $labels.reason }}
      - alert: CountersignVersionNegotiationFails
        expr: sum(increase(countersign_version_negotiation_failures_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A caller uses a version of A2A that the gate does not speak
      - alert: CountersignRefusesCredentials
        expr: sum(rate(countersign_authentication_refusals_total[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The gate refuses more than one credential a second
      - alert: CountersignPushBacklog
        expr: max(countersign_push_backlog) > 100
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: More than 100 webhooks wait for their events

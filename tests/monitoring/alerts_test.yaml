# For promtool. Each alert has series that must fire it, and healthy ones beside them that must not.
rule_files: [../../monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="muster-hub", instance="bad"}', values: 0+0x40}
      - {series: 'up{job="muster-hub", instance="good"}', values: 1+0x40}
      - {series: 'up{job="other", instance="bad"}', values: 0+0x40}
      - {series: 'muster_leader{lease="bad", instance="a"}', values: 0+0x40}
      - {series: 'muster_leader{lease="good", instance="a"}', values: 0+0x40}
      - {series: 'muster_leader{lease="good", instance="b"}', values: 1+0x40}
      - {series: 'muster_leader{lease="good", instance="bad"}', values: 0+0x20 1 0 1 0 1 0 1 0+0x15}
      - {series: 'muster_reconciles_total{controller="bad", result="error"}', values: 0+9x40}
      - {series: 'muster_reconciles_total{controller="bad", result="ok"}', values: 0+1x40}
      - {series: 'muster_reconciles_total{controller="good", result="error"}', values: 0+1x40}
      - {series: 'muster_reconciles_total{controller="good", result="ok"}', values: 0+9x40}
      - {series: 'muster_reconciles_total{controller="bad", result="terminal"}', values: 0+0x10 1+0x29}
      - {series: 'muster_reconciles_total{controller="good", result="terminal"}', values: 7+0x40}
      - {series: 'muster_reconcile_timeouts_total{controller="bad"}', values: 0+0x20 1+0x19}
      - {series: 'muster_reconcile_timeouts_total{controller="good"}', values: 0+0x4 1+0x35}
      - {series: 'muster_queue_depth{controller="bad"}', values: 500+0x40}
      - {series: 'muster_queue_depth{controller="good"}', values: 0+0x34 5000+0x5}
      - {series: 'muster_watch_failures_total{resource="bad"}', values: 0+2x40}
      - {series: 'muster_watch_failures_total{resource="good"}', values: 0+0x34 5+0x5}
      - {series: 'muster_api_requests_total{server="bad", code="429"}', values: 0+5x40}
      - {series: 'muster_api_requests_total{server="bad", code="200"}', values: 0+5x40}
      - {series: 'muster_api_requests_total{server="good", code="409"}', values: 0+5x40}
      - {series: 'muster_clusters{instance="bad", available="Unknown"}', values: 2+0x40}
      - {series: 'muster_clusters{instance="bad", available="True"}', values: 8+0x40}
      - {series: 'muster_clusters{instance="good", available="False"}', values: 2+0x40}
      - {series: 'muster_clusters{instance="good", available="True"}', values: 98+0x40}
      - {series: 'muster_certificate_life_ratio{cluster="bad"}', values: 0.05+0x40}
      - {series: 'muster_certificate_life_ratio{cluster="good"}', values: 0.2+0x40}
      - {series: 'muster_backup_ok{name="bad"}', values: 0+0x40}
      - {series: 'muster_backup_ok{name="good"}', values: 1+0x34 0+0x5}
    promql_expr_test:
      - expr: max without (alertstate, severity, job) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="MusterBackupFailing", name="bad"}', value: 1}
          - {labels: '{alertname="MusterDown", instance="bad"}', value: 1}
          - {labels: '{alertname="MusterNoLeader", lease="bad"}', value: 1}
          - {labels: '{alertname="MusterLeaderFlapping", lease="good", instance="bad"}', value: 1}
          - {labels: '{alertname="MusterReconcilesFailing", controller="bad"}', value: 1}
          - {labels: '{alertname="MusterReconcilesTimingOut", controller="bad"}', value: 1}
          - {labels: '{alertname="MusterTerminalErrors", controller="bad"}', value: 1}
          - {labels: '{alertname="MusterQueueBehind", controller="bad"}', value: 1}
          - {labels: '{alertname="MusterWatchFailing", resource="bad"}', value: 1}
          - {labels: '{alertname="MusterApiErrors", server="bad"}', value: 1}
          - {labels: '{alertname="MusterClustersUnavailable", instance="bad"}', value: 1}
          - {labels: '{alertname="MusterCertificateExpiring", cluster="bad"}', value: 1}

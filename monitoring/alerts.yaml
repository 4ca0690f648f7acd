# Prometheus alert rules for hubs and agents that run with --health-address.
# MusterDown expects their scrape jobs to have names that start with "muster".
groups:
  - name: muster
    rules:
      - alert: MusterDown
        expr: up{job=~"muster.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: MusterNoLeader
        expr: max without (instance, pod) (muster_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica holds {{ $labels.lease }}, so nothing is delivered. Check its API server."
      - alert: MusterLeaderFlapping
        expr: changes(muster_leader[30m]) > 6
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing {{ $labels.lease }}. It or its API server is short of CPU."
      - alert: MusterReconcilesFailing
        expr: |
          sum without (result) (rate(muster_reconciles_total{result="error"}[10m]))
            / sum without (result) (rate(muster_reconciles_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most reconciles of {{ $labels.controller }} fail. The log names the objects and the cause."
      # A timeout takes minutes, so even one is a fault, and they are too rare to move the ratio above.
      - alert: MusterReconcilesTimingOut
        expr: increase(muster_reconcile_timeouts_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A reconcile of {{ $labels.controller }} hung and was cancelled. The log names the object."
      # These are not retried, so they never add up to a rate. The alert ends after an hour, fixed or not.
      - alert: MusterTerminalErrors
        expr: sum without (result) (increase(muster_reconciles_total{result="terminal"}[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.controller }} gave up on an object until it is changed. The log names it and the cause."
      - alert: MusterQueueBehind
        expr: min_over_time(muster_queue_depth[10m]) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} cannot keep up with its queue."
      - alert: MusterWatchFailing
        expr: rate(muster_watch_failures_total[5m]) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot watch {{ $labels.resource }}. Its /readyz or its log says why."
      - alert: MusterApiErrors
        expr: |
          sum without (method, code) (rate(muster_api_requests_total{code=~"401|429|5.."}[10m]))
            / sum without (method, code) (rate(muster_api_requests_total[10m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} returns errors to, throttles or does not authenticate {{ $labels.instance }}."
      - alert: MusterClustersUnavailable
        expr: |
          sum without (available) (muster_clusters{available!="True"})
            / sum without (available) (muster_clusters) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than a tenth of the accepted clusters are not Available. See `muster get clusters`."
      - alert: MusterCertificateExpiring
        expr: muster_certificate_life_ratio < 0.1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not renewed its hub certificate. See ClusterCertificateRotated."
      - alert: MusterBackupFailing
        expr: muster_backup_ok == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} backups of {{ $labels.name }} fail or are overdue. See the condition BackedUp."

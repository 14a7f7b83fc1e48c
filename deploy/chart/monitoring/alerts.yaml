# A Prometheus rule file. Each selector begins with `job`, before which the chart puts the release's namespace.
groups:
  - name: tidewheel
    rules:
      - alert: TidewheelNoLeader
        expr: sum by (namespace, job, name) (leader_election_master_status{job=~"tidewheel-.+"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica holds the Lease {{ $labels.name }}, so its objects are not handled.
          description: The replicas' logs say whether they can reach the API server and write Leases.
      - alert: TidewheelReconcileErrors
        expr: |-
          sum by (namespace, job, controller) (rate(controller_runtime_reconcile_errors_total{job=~"tidewheel-.+"}[20m]))
            / sum by (namespace, job, controller) (rate(controller_runtime_reconcile_total{job=~"tidewheel-.+"}[20m])) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the reconciles of {{ $labels.controller }} fail.
          description: The log names each object and the cause.
      - alert: TidewheelPassStuck
        expr: max by (namespace, job, name) (workqueue_longest_running_processor_seconds{job=~"tidewheel-.+"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A reconcile of {{ $labels.name }} has been running for {{ $value | humanizeDuration }}.
          description: Look for a slow API server or admission webhook.
      - alert: TidewheelRequestsForbidden
        expr: sum by (namespace, job) (rate(rest_client_requests_total{job=~"tidewheel-.+", code=~"401|403"}[20m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing requests of {{ $labels.job }}.
          description: The log names the verb and the resource to add to `rights`, or the quota or policy that refuses.
      - alert: TidewheelRequestsFailing
        expr: |-
          sum by (namespace, job) (rate(rest_client_requests_total{job=~"tidewheel-.+", code=~"5..|429|<error>"}[5m]))
            / sum by (namespace, job) (rate(rest_client_requests_total{job=~"tidewheel-.+"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the requests of {{ $labels.job }} fail or are throttled.
          description: They are retried. Look at the API server and the network.

  - name: tidewheel-pools
    rules:
      - alert: TidewheelPoolsDown
        expr: absent(leader_election_master_status{job="tidewheel-pools"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the pools operator reports. Claims are neither bound nor released.
          description: Look at its pods, and at whether Prometheus can scrape them.
      - alert: TidewheelPoolNotReady
        # Not by `ready`, which stays 0 if a provider has no readinessCheck, or makes something only for a claim.
        expr: |-
          max by (namespace, pool) (tidewheel_pool_handles{job="tidewheel-pools", state=~"available|desired"}) > 0
            and max by (namespace, pool) (tidewheel_pool_handles{job="tidewheel-pools", state="warm"}) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool }} has had no warm handle for an hour.
          description: Its conditions, and those of its handles, say what they wait for.
      - alert: TidewheelClaimsSlowToBind
        expr: |-
          histogram_quantile(0.5, sum by (namespace, provider, le) (
            rate(tidewheel_claim_seconds_bucket{job="tidewheel-pools", stage="bound"}[15m]))) > 5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Half of the claims for {{ $labels.provider }} take over 5 s to be bound.
          description: They may be waiting for an approval, a start time, a limit or a free handle.

  - name: tidewheel-environments
    rules:
      - alert: TidewheelEnvironmentsDown
        expr: absent(leader_election_master_status{job="tidewheel-environments"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the environments operator reports. Copies are neither installed nor removed.
          description: Look at its pods, and at whether Prometheus can scrape them.

  - name: tidewheel-lifecycle
    rules:
      - alert: TidewheelLifecycleDown
        expr: absent(leader_election_master_status{job="tidewheel-lifecycle"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the lifecycle operator reports. Nothing is provisioned or destroyed.
          description: Look at its pods, and at whether Prometheus can scrape them.
      - alert: TidewheelRunsWaiting
        expr: |-
          max by (namespace) (tidewheel_lifecycle_runs{job="tidewheel-lifecycle", state="pending"}) > 0
            unless sum by (namespace) (tidewheel_lifecycle_idle_runners{job="tidewheel-lifecycle"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Runs have been waiting for a runner for 15 minutes.
          description: The Ready condition of each AnarchyRunner says whether its pods start. If they do, raise maxReplicas.
      - alert: TidewheelRunsFailing
        expr: |-
          sum by (namespace, governor) (
            rate(tidewheel_lifecycle_attempts_total{job="tidewheel-lifecycle", outcome=~"failed|lost"}[20m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Runs of the governor {{ $labels.governor }} have been failing for an hour.
          description: A failing run holds up its subject. The subject's status.runStatusMessage has the cause.

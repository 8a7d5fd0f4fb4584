# Prometheus alert rules. The thresholds are starting points: see docs/metrics.md.
groups:
  - name: closeknit
    rules:
      - alert: CloseknitDown
        expr: absent(closeknit_gpus)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No closeknit controller reports that it is scheduling.
          description: Running jobs go on, but no queued job starts. Look at the controller's pods and log.

      - alert: CloseknitSlowDecisions
        expr: histogram_quantile(0.99, sum by (le) (rate(closeknit_decision_duration_seconds_bucket[10m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The slowest rounds of decisions take {{ $value | humanizeDuration }}.
          description: See whether the controller is short of CPU. `closeknit snapshot` saves the state for a report.

      - alert: CloseknitQueueInactive
        expr: max by (cluster_queue) (kueue_cluster_queue_status{status="pending"}) == 1 and on (cluster_queue) sum by (cluster_queue) (kueue_pending_workloads) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: ClusterQueue {{ $labels.cluster_queue }} admits nothing, and jobs wait in it.
          description: It is stopped or misconfigured. `closeknit check` names the fault.

      - alert: CloseknitLongWait
        expr: max by (cluster_queue) (closeknit_oldest_wait_seconds) > 12 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A job has waited {{ $value | humanizeDuration }} in ClusterQueue {{ $labels.cluster_queue }}.
          description: "`closeknit why JOB` says what is in its way."

      - alert: CloseknitStrandedGPUs
        expr: >-
          max by (topology) (closeknit_stranded_gpus and closeknit_free_slots == 0) > 0.15 * scalar(sum(max by (state) (closeknit_gpus)))
          and on () sum(kueue_pending_workloads) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Jobs wait while {{ $value }} free GPUs of Topology {{ $labels.topology }} are stranded.
          description: "`closeknit map` names the jobs that strand them. Defragmentation can move those."

      - alert: CloseknitGangTimeouts
        expr: sum by (cluster_queue, stage) (increase(closeknit_gang_timeouts_total[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: Gangs of ClusterQueue {{ $labels.cluster_queue }} keep missing their {{ $labels.stage }} deadline.
          description: At `release`, pods are not being created. At `start`, they do not run. See the jobs' events.

      - alert: CloseknitGangStalled
        expr: max by (cluster_queue) (closeknit_stalled_gangs) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A running job of ClusterQueue {{ $labels.cluster_queue }} has lost a node, and there is no replacement.
          description: Its other GPUs are idle meanwhile. Mend or free a node in its domain, or keep spares.

      - alert: CloseknitNodesOut
        expr: sum(max by (state) (closeknit_nodes{state=~"faulty|notReady"})) / sum(max by (state) (closeknit_nodes)) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the GPU nodes are faulty or not ready."
          description: The dashboard's health page has the evidence for each.

      - alert: CloseknitLostWork
        expr: sum(rate(closeknit_lost_gpu_seconds_total[6h])) / sum(avg_over_time(closeknit_gpus{state="used"}[6h])) > 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Evictions are losing {{ $value | humanizePercentage }} of the GPU time in use.
          description: closeknit_lost_gpu_seconds_total has the queues and reasons. More frequent checkpoints lose less.

      - alert: CloseknitPoorPlacement
        expr: sum(max by (cluster_queue) (closeknit_bandwidth_penalty_gpus)) / max(closeknit_gpus{state="used"}) > 0.2
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Running jobs have an estimated {{ $value | humanizePercentage }} less bandwidth than in their best shapes.
          description: The dashboard's jobs page has each penalty. A required level or a size rule prevents it.

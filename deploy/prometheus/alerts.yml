# One job is one cluster. Every broker gives the whole cluster's metrics, so a rule takes their max or min, and never their sum.
# To test: promtool test rules alerts.test.yml
groups:
  - name: cauce
    rules:
      # The lowest lag of 5 minutes ignores bursts. The second half is for a stuck group with little traffic.
      - alert: CauceLagGrowing
        expr: |
          (
              max by (job, group) (min_over_time(cauce_group_lag_records[5m]))
            - max by (job, group) (min_over_time(cauce_group_lag_records[5m] offset 10m))
            > 1000
          ) or (
              max by (job, group) (cauce_group_lag_records)
            - max by (job, group) (cauce_group_lag_records offset 1h)
            > 0
            and
              max by (job, group) (cauce_group_position_records)
            == max by (job, group) (cauce_group_position_records offset 1h)
            and
              max by (job, group) (cauce_group_lag_records offset 1h) > 0
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.job }} is falling behind.
          runbook_url: docs/runbook.md#caucelaggrowing

      - alert: CauceDeadLetters
        expr: max by (job, group) (cauce_group_dead_letters) > 0
        labels:
          severity: warning
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.job }} has unresolved dead letters.
          runbook_url: docs/runbook.md#caucedeadletters

      - alert: CauceFunctionPaused
        expr: max by (job, function) (cauce_function_paused) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Function {{ $labels.function }} of {{ $labels.job }} is paused.
          runbook_url: docs/runbook.md#caucefunctionpaused

      # The count can dip when another replica answers, which increase() would take for a restart and a new loss.
      - alert: CauceRecordsExpiredUnread
        expr: max by (job, group) (delta(cauce_group_expired_unread_records_total[1h])) > 0
        labels:
          severity: critical
        annotations:
          summary: Records expired before group {{ $labels.group }} of {{ $labels.job }} was done with them.
          runbook_url: docs/runbook.md#caucerecordsexpiredunread

      - alert: CauceReplicasMissing
        expr: max by (job) (cauce_raft_groups_degraded) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Raft groups of {{ $labels.job }} have a replica missing, behind or damaged.
          runbook_url: docs/runbook.md#caucereplicasmissing

      # The min, since a broker that is cut off takes every group for unavailable.
      - alert: CauceRaftGroupsUnavailable
        expr: min by (job) (cauce_raft_groups_unavailable) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Raft groups of {{ $labels.job }} cannot commit.
          runbook_url: docs/runbook.md#cauceraftgroupsunavailable

      # A broker that is cut off takes all the others for down, so only those that see the most groups working are believed.
      - alert: CauceBrokerDown
        expr: |
          min by (job, broker) (
            cauce_broker_up
            and on (job, instance)
            (cauce_raft_groups_unavailable == on (job) group_left () min by (job) (cauce_raft_groups_unavailable))
          ) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Broker {{ $labels.broker }} of {{ $labels.job }} does not answer.
          runbook_url: docs/runbook.md#caucebrokerdown

      # Without a scrape there is no cauce_ metric to go by, so this alone goes by the job's name.
      - alert: CauceMetricsMissing
        expr: max by (job) (up{job=~"cauce.*"}) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No broker of {{ $labels.job }} can be scraped, so its other alerts are blind.
          runbook_url: docs/runbook.md#caucemetricsmissing

      - alert: CauceDiskFilling
        expr: |
          predict_linear(min by (job, broker) (cauce_broker_disk_free_bytes)[1h:1m], 6 * 3600)
          < max by (job, broker) (cauce_broker_disk_reserve_bytes)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: At this rate the disk of broker {{ $labels.broker }} of {{ $labels.job }} is full within 6 hours.
          runbook_url: docs/runbook.md#caucediskfilling

      - alert: CauceDiskLow
        expr: |
          min by (job, broker) (cauce_broker_disk_free_bytes)
          < 2 * max by (job, broker) (cauce_broker_disk_reserve_bytes)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Broker {{ $labels.broker }} of {{ $labels.job }} has less than twice its reserve of disk free.
          runbook_url: docs/runbook.md#caucedisklow

      - alert: CauceDiskFull
        expr: |
          min by (job, broker) (cauce_broker_disk_free_bytes)
          < max by (job, broker) (cauce_broker_disk_reserve_bytes)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The disk of broker {{ $labels.broker }} of {{ $labels.job }} is full, and producers are refused.
          runbook_url: docs/runbook.md#caucediskfull

      - alert: CauceArchiveStalled
        expr: max by (job) (cauce_archives_stalled) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Partitions of {{ $labels.job }} cannot be archived.
          runbook_url: docs/runbook.md#caucearchivestalled

      - alert: CauceEvidenceStalled
        expr: max by (job) (cauce_evidence_stalled) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The evidence of {{ $labels.job }} cannot be drained to its bucket.
          runbook_url: docs/runbook.md#cauceevidencestalled

      # Renewals are due at 30 days. A broker's follows at once, but a user's only with the next daily `cauce cert renew`.
      - alert: CauceCertificateExpiring
        expr: |
          min by (job, kind) (cauce_certificate_expiry_timestamp_seconds{kind!="user"}) - time() < 30 * 86400
          or
          min by (job, kind) (cauce_certificate_expiry_timestamp_seconds{kind="user"}) - time() < 28 * 86400
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A certificate of the kind {{ $labels.kind }} in {{ $labels.job }} expires within 30 days, or has expired.
          runbook_url: docs/runbook.md#caucecertificateexpiring

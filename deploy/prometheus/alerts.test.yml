# promtool test rules alerts.test.yml
# A sample is a minute. The instances a, b and c are the brokers 1, 2 and 3.
rule_files:
  - alerts.yml

evaluation_interval: 1m

tests:
  - name: a lag that keeps growing, but not a slow rise, a steady lag or a burst
    interval: 1m
    input_series:
      - {series: 'cauce_group_lag_records{job="cauce", instance="a", group="slow"}', values: '0+200x60'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="b", group="slow"}', values: '0+200x60'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="a", group="gentle"}', values: '0+90x60'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="b", group="gentle"}', values: '0+90x60'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="a", group="steady"}', values: '50000x60'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="b", group="steady"}', values: '50000x60'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="a", group="burst"}', values: '0x19 900000-10000x40'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="b", group="burst"}', values: '0x19 900000-10000x40'}
    alert_rule_test:
      - {alertname: CauceLagGrowing, eval_time: 24m, exp_alerts: []}
      - alertname: CauceLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: cauce, group: slow, severity: warning}
            exp_annotations:
              summary: Group slow of cauce is falling behind.
              runbook_url: docs/runbook.md#caucelaggrowing
      - alertname: CauceLagGrowing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: cauce, group: slow, severity: warning}
            exp_annotations:
              summary: Group slow of cauce is falling behind.
              runbook_url: docs/runbook.md#caucelaggrowing
      - alertname: CauceLagGrowing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: cauce, group: slow, severity: warning}
            exp_annotations:
              summary: Group slow of cauce is falling behind.
              runbook_url: docs/runbook.md#caucelaggrowing

  - name: a stuck group with little traffic, but not one that moves, or holds a few records of a quiet topic
    interval: 1m
    input_series:
      - {series: 'cauce_group_lag_records{job="cauce", instance="a", group="stuck"}', values: '1+1x90'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="b", group="stuck"}', values: '1+1x90'}
      - {series: 'cauce_group_position_records{job="cauce", instance="a", group="stuck"}', values: '70x90'}
      - {series: 'cauce_group_position_records{job="cauce", instance="b", group="stuck"}', values: '70x90'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="a", group="moving"}', values: '1+1x90'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="b", group="moving"}', values: '1+1x90'}
      - {series: 'cauce_group_position_records{job="cauce", instance="a", group="moving"}', values: '70+1x90'}
      - {series: 'cauce_group_position_records{job="cauce", instance="b", group="moving"}', values: '70+1x90'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="a", group="sorting"}', values: '0x29 3x60'}
      - {series: 'cauce_group_lag_records{job="cauce", instance="b", group="sorting"}', values: '0x29 3x60'}
      - {series: 'cauce_group_position_records{job="cauce", instance="a", group="sorting"}', values: '70x90'}
      - {series: 'cauce_group_position_records{job="cauce", instance="b", group="sorting"}', values: '70x90'}
    alert_rule_test:
      - {alertname: CauceLagGrowing, eval_time: 74m, exp_alerts: []}
      - alertname: CauceLagGrowing
        eval_time: 75m
        exp_alerts:
          - exp_labels: {job: cauce, group: stuck, severity: warning}
            exp_annotations:
              summary: Group stuck of cauce is falling behind.
              runbook_url: docs/runbook.md#caucelaggrowing

  - name: dead letters, at once and until they are resolved, in their own cluster
    interval: 1m
    input_series:
      - {series: 'cauce_group_dead_letters{job="cauce", instance="a", group="ship"}', values: '0 0 1 1 0'}
      - {series: 'cauce_group_dead_letters{job="cauce", instance="b", group="ship"}', values: '0 0 1 1 0'}
      - {series: 'cauce_group_dead_letters{job="cauce", instance="c", group="ship"}', values: '0 0 1 1 0'}
      - {series: 'cauce_group_dead_letters{job="cauce", instance="a", group="mail"}', values: '0x4'}
      - {series: 'cauce_group_dead_letters{job="cauce", instance="b", group="mail"}', values: '0x4'}
      - {series: 'cauce_group_dead_letters{job="cauce-test", instance="d", group="ship"}', values: '0x4'}
    alert_rule_test:
      - {alertname: CauceDeadLetters, eval_time: 1m, exp_alerts: []}
      - alertname: CauceDeadLetters
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: cauce, group: ship, severity: warning}
            exp_annotations:
              summary: Group ship of cauce has unresolved dead letters.
              runbook_url: docs/runbook.md#caucedeadletters
      - {alertname: CauceDeadLetters, eval_time: 4m, exp_alerts: []}

  - name: a pause that lasts, but not a short one
    interval: 1m
    input_series:
      - {series: 'cauce_function_paused{job="cauce", instance="a", function="ship"}', values: '1x10'}
      - {series: 'cauce_function_paused{job="cauce", instance="b", function="ship"}', values: '1x10'}
      - {series: 'cauce_function_paused{job="cauce", instance="a", function="brief"}', values: '0 1x4 0x4'}
      - {series: 'cauce_function_paused{job="cauce", instance="b", function="brief"}', values: '0 1x4 0x4'}
    alert_rule_test:
      - {alertname: CauceFunctionPaused, eval_time: 4m, exp_alerts: []}
      - alertname: CauceFunctionPaused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: cauce, function: ship, severity: warning}
            exp_annotations:
              summary: Function ship of cauce is paused.
              runbook_url: docs/runbook.md#caucefunctionpaused
      - alertname: CauceFunctionPaused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: cauce, function: ship, severity: warning}
            exp_annotations:
              summary: Function ship of cauce is paused.
              runbook_url: docs/runbook.md#caucefunctionpaused

  - name: a new loss for an hour, but not an old one, even if its count dips
    interval: 1m
    input_series:
      - {series: 'cauce_group_expired_unread_records_total{job="cauce", instance="a", group="late"}', values: '0x9 7x70'}
      - {series: 'cauce_group_expired_unread_records_total{job="cauce", instance="b", group="late"}', values: '0x9 7x70'}
      - {series: 'cauce_group_expired_unread_records_total{job="cauce", instance="a", group="old"}', values: '500x9 499 500x70'}
      - {series: 'cauce_group_expired_unread_records_total{job="cauce", instance="b", group="old"}', values: '500x9 499 500x70'}
    alert_rule_test:
      - {alertname: CauceRecordsExpiredUnread, eval_time: 9m, exp_alerts: []}
      - alertname: CauceRecordsExpiredUnread
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: cauce, group: late, severity: critical}
            exp_annotations:
              summary: Records expired before group late of cauce was done with them.
              runbook_url: docs/runbook.md#caucerecordsexpiredunread
      - alertname: CauceRecordsExpiredUnread
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: cauce, group: late, severity: critical}
            exp_annotations:
              summary: Records expired before group late of cauce was done with them.
              runbook_url: docs/runbook.md#caucerecordsexpiredunread
      - {alertname: CauceRecordsExpiredUnread, eval_time: 75m, exp_alerts: []}

  - name: replicas that stay missing, but not a restart
    interval: 1m
    input_series:
      - {series: 'cauce_raft_groups_degraded{job="cauce", instance="a"}', values: '6x9 0x4 6x20'}
      - {series: 'cauce_raft_groups_degraded{job="cauce", instance="b"}', values: '6x9 0x4 6x20'}
    alert_rule_test:
      - {alertname: CauceReplicasMissing, eval_time: 9m, exp_alerts: []}
      - {alertname: CauceReplicasMissing, eval_time: 29m, exp_alerts: []}
      - alertname: CauceReplicasMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: cauce, severity: warning}
            exp_annotations:
              summary: Raft groups of cauce have a replica missing, behind or damaged.
              runbook_url: docs/runbook.md#caucereplicasmissing

  - name: groups that stay unavailable, but not an election
    interval: 1m
    input_series:
      - {series: 'cauce_raft_groups_unavailable{job="cauce", instance="a"}', values: '0 2 0 2 2'}
      - {series: 'cauce_raft_groups_unavailable{job="cauce", instance="b"}', values: '0 2 0 2 2'}
    alert_rule_test:
      - {alertname: CauceRaftGroupsUnavailable, eval_time: 1m, exp_alerts: []}
      - {alertname: CauceRaftGroupsUnavailable, eval_time: 3m, exp_alerts: []}
      - alertname: CauceRaftGroupsUnavailable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: cauce, severity: critical}
            exp_annotations:
              summary: Raft groups of cauce cannot commit.
              runbook_url: docs/runbook.md#cauceraftgroupsunavailable

  - name: a broker that stays down, but not a restart
    interval: 1m
    input_series:
      - {series: 'cauce_raft_groups_unavailable{job="cauce", instance="a"}', values: '0x10'}
      - {series: 'cauce_raft_groups_unavailable{job="cauce", instance="b"}', values: '0x10'}
      - {series: 'cauce_broker_up{job="cauce", instance="a", broker="1"}', values: '1x10'}
      - {series: 'cauce_broker_up{job="cauce", instance="b", broker="1"}', values: '1x10'}
      - {series: 'cauce_broker_up{job="cauce", instance="a", broker="2"}', values: '1x10'}
      - {series: 'cauce_broker_up{job="cauce", instance="b", broker="2"}', values: '1x10'}
      - {series: 'cauce_broker_up{job="cauce", instance="a", broker="3"}', values: '1 0 0 1 0x6'}
      - {series: 'cauce_broker_up{job="cauce", instance="b", broker="3"}', values: '1 0 0 1 0x6'}
    alert_rule_test:
      - {alertname: CauceBrokerDown, eval_time: 2m, exp_alerts: []}
      - {alertname: CauceBrokerDown, eval_time: 5m, exp_alerts: []}
      - alertname: CauceBrokerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: cauce, broker: "3", severity: critical}
            exp_annotations:
              summary: Broker 3 of cauce does not answer.
              runbook_url: docs/runbook.md#caucebrokerdown

  - name: a broker that is cut off, and still scraped, is the only one down
    interval: 1m
    input_series:
      - {series: 'cauce_raft_groups_unavailable{job="cauce", instance="a"}', values: '0x5'}
      - {series: 'cauce_raft_groups_unavailable{job="cauce", instance="b"}', values: '0x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="a", broker="1"}', values: '1x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="b", broker="1"}', values: '1x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="a", broker="2"}', values: '1x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="b", broker="2"}', values: '1x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="a", broker="3"}', values: '0x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="b", broker="3"}', values: '0x5'}
      - {series: 'cauce_raft_groups_unavailable{job="cauce", instance="c"}', values: '6x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="c", broker="1"}', values: '0x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="c", broker="2"}', values: '0x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="c", broker="3"}', values: '1x5'}
    alert_rule_test:
      - alertname: CauceBrokerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: cauce, broker: "3", severity: critical}
            exp_annotations:
              summary: Broker 3 of cauce does not answer.
              runbook_url: docs/runbook.md#caucebrokerdown
      - {alertname: CauceRaftGroupsUnavailable, eval_time: 5m, exp_alerts: []}

  - name: the last broker reports the other two
    interval: 1m
    input_series:
      - {series: 'cauce_raft_groups_unavailable{job="cauce", instance="a"}', values: '6x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="a", broker="1"}', values: '1x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="a", broker="2"}', values: '0x5'}
      - {series: 'cauce_broker_up{job="cauce", instance="a", broker="3"}', values: '0x5'}
    alert_rule_test:
      - alertname: CauceBrokerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: cauce, broker: "2", severity: critical}
            exp_annotations:
              summary: Broker 2 of cauce does not answer.
              runbook_url: docs/runbook.md#caucebrokerdown
          - exp_labels: {job: cauce, broker: "3", severity: critical}
            exp_annotations:
              summary: Broker 3 of cauce does not answer.
              runbook_url: docs/runbook.md#caucebrokerdown
      - alertname: CauceRaftGroupsUnavailable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: cauce, severity: critical}
            exp_annotations:
              summary: Raft groups of cauce cannot commit.
              runbook_url: docs/runbook.md#cauceraftgroupsunavailable

  - name: no broker can be scraped, but not while one can, nor another program's job
    interval: 1m
    input_series:
      - {series: 'up{job="cauce", instance="a"}', values: '0x10'}
      - {series: 'up{job="cauce", instance="b"}', values: '0x10'}
      - {series: 'up{job="cauce", instance="c"}', values: '1x4 0x5'}
      - {series: 'up{job="node", instance="d"}', values: '0x10'}
    alert_rule_test:
      - {alertname: CauceMetricsMissing, eval_time: 4m, exp_alerts: []}
      - {alertname: CauceMetricsMissing, eval_time: 6m, exp_alerts: []}
      - alertname: CauceMetricsMissing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: cauce, severity: critical}
            exp_annotations:
              summary: No broker of cauce can be scraped, so its other alerts are blind.
              runbook_url: docs/runbook.md#caucemetricsmissing

  - name: a disk that reaches its reserve within 6 hours, but not one that takes longer
    interval: 1m
    input_series:
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="a", broker="1"}', values: '1000x60'}
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="b", broker="1"}', values: '1000x60'}
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="a", broker="2"}', values: '1000x60'}
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="b", broker="2"}', values: '1000x60'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="a", broker="1"}', values: '37000-100x60'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="b", broker="1"}', values: '37000-100x60'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="a", broker="2"}', values: '44000-100x60'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="b", broker="2"}', values: '44000-100x60'}
    alert_rule_test:
      - {alertname: CauceDiskFilling, eval_time: 25m, exp_alerts: []}
      - alertname: CauceDiskFilling
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: cauce, broker: "1", severity: warning}
            exp_annotations:
              summary: At this rate the disk of broker 1 of cauce is full within 6 hours.
              runbook_url: docs/runbook.md#caucediskfilling
      - {alertname: CauceDiskLow, eval_time: 60m, exp_alerts: []}

  - name: a disk under twice its reserve, but not one at it
    interval: 1m
    input_series:
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="a", broker="1"}', values: '1000x10'}
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="b", broker="1"}', values: '1000x10'}
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="a", broker="2"}', values: '1000x10'}
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="b", broker="2"}', values: '1000x10'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="a", broker="1"}', values: '1999x10'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="b", broker="1"}', values: '1999x10'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="a", broker="2"}', values: '2000x10'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="b", broker="2"}', values: '2000x10'}
    alert_rule_test:
      - {alertname: CauceDiskLow, eval_time: 4m, exp_alerts: []}
      - alertname: CauceDiskLow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: cauce, broker: "1", severity: warning}
            exp_annotations:
              summary: Broker 1 of cauce has less than twice its reserve of disk free.
              runbook_url: docs/runbook.md#caucedisklow
      - {alertname: CauceDiskFull, eval_time: 5m, exp_alerts: []}

  - name: a disk under its reserve, but not one at it
    interval: 1m
    input_series:
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="a", broker="1"}', values: '1000x10'}
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="b", broker="1"}', values: '1000x10'}
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="a", broker="2"}', values: '1000x10'}
      - {series: 'cauce_broker_disk_reserve_bytes{job="cauce", instance="b", broker="2"}', values: '1000x10'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="a", broker="1"}', values: '999x10'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="b", broker="1"}', values: '999x10'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="a", broker="2"}', values: '1000x10'}
      - {series: 'cauce_broker_disk_free_bytes{job="cauce", instance="b", broker="2"}', values: '1000x10'}
    alert_rule_test:
      - {alertname: CauceDiskFull, eval_time: 0m, exp_alerts: []}
      - alertname: CauceDiskFull
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: cauce, broker: "1", severity: critical}
            exp_annotations:
              summary: The disk of broker 1 of cauce is full, and producers are refused.
              runbook_url: docs/runbook.md#caucediskfull

  - name: an archive that stays stalled, but not a short outage
    interval: 1m
    input_series:
      - {series: 'cauce_archives_stalled{job="cauce", instance="a"}', values: '3x9 0 3x10'}
      - {series: 'cauce_archives_stalled{job="cauce", instance="b"}', values: '3x9 0 3x10'}
    alert_rule_test:
      - {alertname: CauceArchiveStalled, eval_time: 9m, exp_alerts: []}
      - {alertname: CauceArchiveStalled, eval_time: 20m, exp_alerts: []}
      - alertname: CauceArchiveStalled
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: cauce, severity: warning}
            exp_annotations:
              summary: Partitions of cauce cannot be archived.
              runbook_url: docs/runbook.md#caucearchivestalled

  - name: evidence that stays stalled, but not a short outage
    interval: 1m
    input_series:
      - {series: 'cauce_evidence_stalled{job="cauce", instance="a"}', values: '1x9 0 1x10'}
      - {series: 'cauce_evidence_stalled{job="cauce", instance="b"}', values: '1x9 0 1x10'}
    alert_rule_test:
      - {alertname: CauceEvidenceStalled, eval_time: 9m, exp_alerts: []}
      - {alertname: CauceEvidenceStalled, eval_time: 20m, exp_alerts: []}
      - alertname: CauceEvidenceStalled
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: cauce, severity: warning}
            exp_annotations:
              summary: The evidence of cauce cannot be drained to its bucket.
              runbook_url: docs/runbook.md#cauceevidencestalled

  - name: certificates with 29 days left, but not one that a broker renews, or that waits for the daily renewal
    interval: 1m
    input_series:
      - {series: 'cauce_certificate_expiry_timestamp_seconds{job="cauce", instance="a", kind="authority"}', values: '2505600x70'}
      - {series: 'cauce_certificate_expiry_timestamp_seconds{job="cauce", instance="b", kind="authority"}', values: '2505600x70'}
      - {series: 'cauce_certificate_expiry_timestamp_seconds{job="cauce", instance="a", kind="broker"}', values: '2505600x4 31536000x65'}
      - {series: 'cauce_certificate_expiry_timestamp_seconds{job="cauce", instance="b", kind="broker"}', values: '2505600x4 31536000x65'}
      - {series: 'cauce_certificate_expiry_timestamp_seconds{job="cauce", instance="a", kind="user"}', values: '2505600x70'}
      - {series: 'cauce_certificate_expiry_timestamp_seconds{job="cauce", instance="b", kind="user"}', values: '2505600x70'}
    alert_rule_test:
      - {alertname: CauceCertificateExpiring, eval_time: 4m, exp_alerts: []}
      - alertname: CauceCertificateExpiring
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: cauce, kind: authority, severity: warning}
            exp_annotations:
              summary: A certificate of the kind authority in cauce expires within 30 days, or has expired.
              runbook_url: docs/runbook.md#caucecertificateexpiring

  - name: a user's certificate with 27 days left, but not an authority's with 31
    interval: 1m
    input_series:
      - {series: 'cauce_certificate_expiry_timestamp_seconds{job="cauce", instance="a", kind="user"}', values: '2332800x70'}
      - {series: 'cauce_certificate_expiry_timestamp_seconds{job="cauce", instance="b", kind="user"}', values: '2332800x70'}
      - {series: 'cauce_certificate_expiry_timestamp_seconds{job="cauce", instance="a", kind="authority"}', values: '2678400x70'}
      - {series: 'cauce_certificate_expiry_timestamp_seconds{job="cauce", instance="b", kind="authority"}', values: '2678400x70'}
    alert_rule_test:
      - {alertname: CauceCertificateExpiring, eval_time: 59m, exp_alerts: []}
      - alertname: CauceCertificateExpiring
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: cauce, kind: user, severity: warning}
            exp_annotations:
              summary: A certificate of the kind user in cauce expires within 30 days, or has expired.
              runbook_url: docs/runbook.md#caucecertificateexpiring

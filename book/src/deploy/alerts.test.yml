# Each rule fires for the group g, and never for the group calm.
rule_files: [alerts.yml]
tests:
  - name: six rebalances fire, and five do not
    interval: 1m
    input_series:
      - series: 'kafka_consumer_rebalance_total{group="g"}'
        values: 1x40 2+1x5 7x60
      - series: 'kafka_consumer_rebalance_total{group="calm"}'
        values: 1x40 2+1x4 6x60
    alert_rule_test:
      - alertname: HighmarkFrequentRebalances
        eval_time: 50m
        exp_alerts:
          - exp_labels: {group: g, severity: warning}
            exp_annotations: {summary: "g has rebalanced more than 5 times in 30 minutes"}
      - {alertname: HighmarkFrequentRebalances, eval_time: 90m, exp_alerts: []}
  - name: a slow rebalance fires, and clears by itself
    interval: 1m
    input_series:
      - series: 'kafka_consumer_rebalance_total{group="g"}'
        values: 1x5 2x30
      - series: 'kafka_consumer_last_rebalance_seconds{group="g"}'
        values: 3x5 12x30
      - series: 'kafka_consumer_rebalance_total{group="calm"}'
        values: 1x5 2x30
      - series: 'kafka_consumer_last_rebalance_seconds{group="calm"}'
        values: 3x5 10x30
    alert_rule_test:
      - alertname: HighmarkSlowRebalance
        eval_time: 8m
        exp_alerts:
          - exp_labels: {group: g, severity: warning}
            exp_annotations: {summary: "A rebalance of g took over 10 s"}
      - {alertname: HighmarkSlowRebalance, eval_time: 20m, exp_alerts: []}
  - name: lag fires while it grows, and not while it shrinks
    interval: 1m
    input_series:
      - series: 'highmark_unfinished_lag{group="g",topic="t",partition="0"}'
        values: 2000+100x30
      - series: 'highmark_unfinished_lag{group="calm",topic="t",partition="0"}'
        values: 90000-100x30
    alert_rule_test:
      - {alertname: HighmarkLagGrowing, eval_time: 5m, exp_alerts: []}
      - alertname: HighmarkLagGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {group: g, topic: t, severity: critical}
            exp_annotations: {summary: "g is falling behind on t"}
  - name: a record fires once it stays stuck
    interval: 1m
    input_series:
      - series: 'highmark_bottleneck{group="g",instance="pod-0",cause="stuck_record"}'
        values: 1x20
      - series: 'highmark_bottleneck{group="calm",instance="pod-1",cause="stuck_record"}'
        values: 0x20
    alert_rule_test:
      - {alertname: HighmarkStuckRecord, eval_time: 3m, exp_alerts: []}
      - alertname: HighmarkStuckRecord
        eval_time: 6m
        exp_alerts:
          - exp_labels: {group: g, instance: pod-0, cause: stuck_record, severity: warning}
            exp_annotations: {summary: "A record holds back the commit of g; see the status page of pod-0"}
  - name: a breaker fires once it stays open
    interval: 1m
    input_series:
      - series: 'highmark_breaker_open{group="g",topic="t"}'
        values: 0 1x10
      - series: 'highmark_breaker_open{group="calm",topic="t"}'
        values: 0x3 1 0x6
    alert_rule_test:
      - alertname: HighmarkBreakerOpen
        eval_time: 4m
        exp_alerts:
          - exp_labels: {group: g, topic: t, severity: critical}
            exp_annotations: {summary: "The handler of t in g keeps failing"}
  - name: one dead letter fires, and clears by itself
    interval: 1m
    input_series:
      - series: 'highmark_records_total{group="g",topic="t",outcome="dead_lettered"}'
        values: 0x3 1x30
      - series: 'highmark_records_total{group="calm",topic="t",outcome="retried"}'
        values: 0+5x30
    alert_rule_test:
      - alertname: HighmarkDeadLetters
        eval_time: 5m
        exp_alerts:
          - exp_labels: {group: g, topic: t, severity: warning}
            exp_annotations: {summary: "g has made dead letters of records from t"}
      - {alertname: HighmarkDeadLetters, eval_time: 20m, exp_alerts: []}
  - name: retention fires when it is under an hour away
    interval: 1m
    input_series:
      - series: 'highmark_time_to_retention_seconds{group="g"}'
        values: 3000-60x10
      - series: 'highmark_time_to_retention_seconds{group="calm"}'
        values: 90000x10
    alert_rule_test:
      - alertname: HighmarkRetentionNear
        eval_time: 6m
        exp_alerts:
          - exp_labels: {group: g, severity: critical}
            exp_annotations: {summary: "Retention will overtake g within an hour"}
  - name: a topic fires once it stays missing
    interval: 1m
    input_series:
      - series: 'highmark_topic_unavailable{group="g",topic="t",reason="missing"}'
        values: 1x10
    alert_rule_test:
      - {alertname: HighmarkTopicUnavailable, eval_time: 2m, exp_alerts: []}
      - alertname: HighmarkTopicUnavailable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {group: g, topic: t, reason: missing, severity: warning}
            exp_annotations: {summary: "g cannot read t, which is missing"}

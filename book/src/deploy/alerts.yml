# Prometheus alert rules. Test changes with `promtool test rules alerts.test.yml`.
groups:
  - name: highmark
    rules:
      - alert: HighmarkFrequentRebalances
        expr: >-
          max by (group) (round(increase(kafka_consumer_rebalance_total[30m]))) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has rebalanced more than 5 times in 30 minutes"
      - alert: HighmarkSlowRebalance
        expr: >-
          max by (group) (kafka_consumer_last_rebalance_seconds > 10
          and increase(kafka_consumer_rebalance_total[10m]) > 0)
        labels: {severity: warning}
        annotations:
          summary: "A rebalance of {{ $labels.group }} took over 10 s"
      - alert: HighmarkLagGrowing
        expr: >-
          sum by (group, topic) (highmark_unfinished_lag) > 1000
          and deriv(sum by (group, topic) (highmark_unfinished_lag)[5m:30s]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} is falling behind on {{ $labels.topic }}"
      - alert: HighmarkStuckRecord
        expr: >-
          highmark_bottleneck{cause="stuck_record"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A record holds back the commit of {{ $labels.group }}; see the status page of {{ $labels.instance }}"
      - alert: HighmarkBreakerOpen
        expr: >-
          max by (group, topic) (highmark_breaker_open) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The handler of {{ $labels.topic }} in {{ $labels.group }} keeps failing"
      - alert: HighmarkDeadLetters
        expr: >-
          sum by (group, topic) (increase(highmark_records_total{outcome="dead_lettered"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has made dead letters of records from {{ $labels.topic }}"
      - alert: HighmarkRetentionNear
        expr: >-
          min by (group) (highmark_time_to_retention_seconds) < 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Retention will overtake {{ $labels.group }} within an hour"
      - alert: HighmarkTopicUnavailable
        expr: >-
          max by (group, topic, reason) (highmark_topic_unavailable) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} cannot read {{ $labels.topic }}, which is {{ $labels.reason }}"

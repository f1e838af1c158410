# Each case has a sidecar that should fire, "bad", and look-alikes that should not.
rule_files: [../../config/alerts.yml]

tests:
  - name: only a sidecar's silence counts, and not a blip
    interval: 1m
    input_series:
      - { series: 'up{job="j", instance="bad"}', values: 1 1 0x10 }
      - { series: 'seawall_build_info{job="j", instance="bad", version="1"}', values: 1 1 stale }
      - { series: 'up{job="j", instance="blip"}', values: 1x8 0 0 }
      - { series: 'seawall_build_info{job="j", instance="blip", version="1"}', values: 1x8 stale }
      - { series: 'up{job="j", instance="no-sidecar"}', values: 0x10 }
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="SeawallDown", instance="bad"}', value: 1 }

  - name: refusals and stale answers count as a share of reads
    interval: 1m
    input_series:
      - { series: 'seawall_reads_total{instance="bad", table="goods", outcome="hit"}', values: 0+900x20 }
      - { series: 'seawall_reads_total{instance="bad", table="goods", outcome="refused"}', values: 0+50x20 }
      - { series: 'seawall_reads_total{instance="bad", table="goods", outcome="stale"}', values: 0+50x20 }
      - { series: 'seawall_reads_total{instance="busy", table="goods", outcome="hit"}', values: 0+90000x20 }
      - { series: 'seawall_reads_total{instance="busy", table="goods", outcome="refused"}', values: 0+50x20 }
      - { series: 'seawall_reads_total{instance="busy", table="goods", outcome="stale"}', values: 0+50x20 }
      - { series: 'seawall_reads_total{instance="idle", table="goods", outcome="refused"}', values: 7x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="SeawallRefusingReads", instance="bad"}', value: 1 }
          - { labels: '{alertname="SeawallServingStale", instance="bad"}', value: 1 }
    alert_rule_test:
      - alertname: SeawallRefusingReads
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: bad, table: goods, severity: critical }
            exp_annotations:
              summary: 5% of reads of goods get a 503
              description: >-
                The database can't be asked and there is no copy to serve. `seawall status` says
                why: an outage, a spent budget, or the degrade switch.

  - name: a fault must last
    interval: 1m
    input_series:
      - { series: 'seawall_database_breaker_open{instance="bad"}', values: 1x10 }
      - { series: 'seawall_database_breaker_open{instance="blip"}', values: 0x9 1 }
      - { series: 'seawall_feed_live{instance="bad", table="goods"}', values: 0x10 }
      - { series: 'seawall_feed_live{instance="blip", table="goods"}', values: 1x8 0 0 }
      - { series: 'seawall_shared_connected{instance="bad"}', values: 0x10 }
      - { series: 'seawall_shared_connected{instance="blip"}', values: 1x7 0 0 0 }
      - { series: 'seawall_table_available{instance="bad", table="dropped"}', values: 0x10 }
      - { series: 'seawall_table_breaker_open{instance="bad", table="locked"}', values: 1x10 }
      - { series: 'seawall_table_available{instance="blip", table="goods"}', values: 1x9 0 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="SeawallDatabaseUnreachable", instance="bad"}', value: 1 }
          - { labels: '{alertname="SeawallFeedSilent", instance="bad"}', value: 1 }
          - { labels: '{alertname="SeawallSharedTierLost", instance="bad"}', value: 1 }
          - { labels: '{alertname="SeawallTableUnavailable", instance="bad"}', value: 2 }

  - name: one wrong answer fires at once, and clears
    interval: 1m
    input_series:
      - { series: 'seawall_audit_mismatches_total{instance="bad", table="goods"}', values: 0x4 1x30 }
      - { series: 'seawall_audit_mismatches_total{instance="restarted", table="goods"}', values: 3x4 0x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="SeawallWrongAnswers", instance="bad"}', value: 1 }
      - { expr: *firing, eval_time: 30m, exp_samples: [] }

  - name: an operator's own move is left alone for an hour
    interval: 1m
    input_series:
      - { series: 'seawall_level{instance="bad"}', values: 2 3 2 3 2 3 0x70 }
      - { series: 'seawall_level{instance="jittery"}', values: 1x70 }
      - { series: 'seawall_level{instance="switched"}', values: 4x70 }
      - { series: 'seawall_table_mode{instance="switched", table="goods"}', values: 2x70 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="SeawallDegraded", instance="bad"}', value: 1 }
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - { labels: '{alertname="SeawallSwitchLeftOn", instance="switched"}', value: 1 }

  - name: a budget of nothing is not nearly spent
    interval: 1m
    input_series:
      - { series: 'seawall_database_queries_total{instance="bad"}', values: 0+5400x20 }
      - { series: 'seawall_database_budget{instance="bad"}', values: 100x20 }
      - { series: 'seawall_database_queries_total{instance="roomy"}', values: 0+5400x20 }
      - { series: 'seawall_database_budget{instance="roomy"}', values: 2000x20 }
      - { series: 'seawall_database_queries_total{instance="none"}', values: 0+60x20 }
      - { series: 'seawall_database_budget{instance="none"}', values: 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="SeawallBudgetNearlySpent", instance="bad"}', value: 1 }

# Prometheus rules for Seawall. They need no particular job name: add this file to rule_files.
groups:
  - name: seawall
    rules:
      - alert: SeawallDown
        expr: up == 0 and on (job, instance) last_over_time(seawall_build_info[1h])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has stopped answering"
          description: >-
            It was a Seawall sidecar within the last hour, and can't be scraped now. Its
            application's reads probably fail too. Read the sidecar's log.

      - alert: SeawallRefusingReads
        expr: |
          sum without (outcome) (rate(seawall_reads_total{outcome="refused"}[5m]))
            / sum without (outcome) (rate(seawall_reads_total[5m])) > 0.01
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of reads of {{ $labels.table }} get a 503"
          description: >-
            The database can't be asked and there is no copy to serve. `seawall status` says why: an
            outage, a spent budget, or the degrade switch.

      - alert: SeawallDatabaseUnreachable
        expr: seawall_database_breaker_open == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can't reach its database"
          description: >-
            Only probes are sent. Cached rows are served until stale_if_error runs out, and other
            reads get a 503. It recovers by itself; a restart won't help.

      - alert: SeawallTableUnavailable
        expr: seawall_table_available == 0 or seawall_table_breaker_open == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.table }} can't be read from the database"
          description: >-
            Look for a migration, a lock or a revoked grant. `seawall check` names what no longer
            matches the settings.

      - alert: SeawallWrongAnswers
        expr: increase(seawall_audit_mismatches_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A cached row of {{ $labels.table }} differed from the database"
          description: >-
            Some write gets past the change feed. Drop the entries with DELETE /admin/cache/{{
            $labels.table }}, or use `seawall degrade bypass`, and run `seawall check`.

      - alert: SeawallFeedSilent
        expr: seawall_feed_live == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The change feed of {{ $labels.table }} is silent"
          description: >-
            Rows stay fresh for 10 s at most and absent keys go to the database, so its load rises.
            Look for a stopped replica or a lost connection in the sidecar's log.

      - alert: SeawallServingStale
        expr: |
          sum without (outcome) (rate(seawall_reads_total{outcome=~"stale|fallback"}[5m]))
            / sum without (outcome) (rate(seawall_reads_total[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of reads of {{ $labels.table }} get a stale row or the fallback"
          description: >-
            The database can't be asked for them. Stale rows turn into 503s when stale_if_error runs
            out.

      - alert: SeawallDegraded
        expr: seawall_level >= 2 < 4
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is shedding database work"
          description: >-
            Queries fail or are slow, or demand is far past the budget; `seawall status` says which.
            Background work is paused, and optional tables have lost the database.

      - alert: SeawallBudgetNearlySpent
        expr: rate(seawall_database_queries_total[5m]) / (avg_over_time(seawall_database_budget[5m]) > 0) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its query budget"
          description: >-
            Past the budget, misses queue and then fail. If rows are being evicted, raise
            cache.max_memory; if the database has room, raise max_queries_per_second.

      - alert: SeawallSwitchLeftOn
        expr: seawall_table_mode != 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} has been off auto for an hour"
          description: >-
            If the incident is over, run `seawall degrade auto`. A move made with --for lapses by
            itself.

      - alert: SeawallSharedTierLost
        expr: seawall_shared_connected == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} can't reach the shared tier"
          description: >-
            It goes on from its own memory with its share of the budget. The degrade switch and
            dropped keys don't reach it, or reach others from it.

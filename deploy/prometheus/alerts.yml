groups:
  - name: graphtide
    rules:
      - alert: GraphtideNoWorker
        expr: absent(graphtide_ready == 1)
        for: 5m
        labels: { severity: critical }
        annotations: { summary: No worker is ready. }
      - alert: GraphtideWorkerStuck
        expr: graphtide_live == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: A worker is stuck. Its /healthz says why. }
      - alert: GraphtideFallingBehind
        expr: sum(max by (router) (graphtide_input_lag_records)) > 100000
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Events wait in Kafka. Add workers or shards. }
      - alert: GraphtideSlow
        expr: histogram_quantile(0.99, sum by (shard, le) (rate(graphtide_latency_seconds_bucket[5m]))) > 2.5
        for: 15m
        labels: { severity: warning }
        annotations: { summary: A shard takes seconds to commit. }
      - alert: GraphtideDeadLetters
        expr: >-
          sum(increase(graphtide_dead_letters_total[10m])) > 0
          or sum(increase(graphtide_poisoned_total[10m])) > 0
        labels: { severity: warning }
        annotations: { summary: Records were refused. Run graphtide dead-letters list. }
      - alert: GraphtideLateEvents
        expr: sum(rate(graphtide_late_events_total[10m])) > 0.01 * sum(rate(graphtide_events_total[10m]))
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Over 1% of events are late. Look for the flag late in the predictions. }
      - alert: GraphtideFutureEvents
        expr: sum(rate(graphtide_future_events_total[10m])) > 0.001 * sum(rate(graphtide_events_total[10m]))
        for: 15m
        labels: { severity: warning }
        annotations: { summary: A producer's clock is ahead. Look for the flag future in the predictions. }
      - alert: GraphtideIgnoredLabels
        expr: sum(increase(graphtide_ignored_labels_total[1h])) > 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Labels name a target or class that the live model does not have. }
      - alert: GraphtideUnmatchedLabels
        expr: sum(increase(graphtide_unmatched_labels_total[1h])) > 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: Labels name events that are unknown or expired. Check their ids and capacity.transients. }
      - alert: GraphtideSnapshotOld
        expr: graphtide_snapshot_age_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations: { summary: A shard is not saving snapshots. Check the database. }
      - alert: GraphtideRestarting
        expr: increase(graphtide_task_restarts_total[10m]) > 5
        labels: { severity: warning }
        annotations: { summary: A router or shard keeps starting again. Its log says why. }
      - alert: GraphtideAccuracyFell
        expr: >-
          avg(graphtide_live_accuracy{measure="partner_first"})
          < 0.8 * avg(graphtide_live_accuracy{measure="partner_repeated"})
        for: 1h
        labels: { severity: warning }
        annotations: { summary: The model is well below repeating the last partner. See graphtide models list. }

# promtool test rules alerts.test.yml: all is well for ten minutes, and then every alert has its cause.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'graphtide_ready', values: 1x10 0x80 }
      - { series: 'graphtide_live', values: 1x10 0x80 }
      - { series: 'graphtide_input_lag_records{router="0"}', values: 10x10 200000x80 }
      - { series: 'graphtide_dead_letters_total{router="0"}', values: 0x10 1+1x80 }
      - { series: 'graphtide_events_total', values: 0+10000x90 }
      - { series: 'graphtide_late_events_total', values: 0+50x10 700+200x80 }
      - { series: 'graphtide_future_events_total', values: 0+5x10 70+20x80 }
      - { series: 'graphtide_ignored_labels_total', values: 0x10 1+1x80 }
      - { series: 'graphtide_unmatched_labels_total', values: 0x10 1+1x80 }
      - { series: 'graphtide_snapshot_age_seconds', values: 20x10 60+60x80 }
      - { series: 'graphtide_latency_seconds_bucket{le="1"}', values: 0+60x10 600x80 }
      - { series: 'graphtide_latency_seconds_bucket{le="10"}', values: 0+60x90 }
      - { series: 'graphtide_latency_seconds_bucket{le="+Inf"}', values: 0+60x90 }
      - { series: 'graphtide_task_restarts_total', values: 0x10 1+2x80 }
      - { series: 'graphtide_live_accuracy{measure="partner_first"}', values: 0.6x10 0.2x80 }
      - { series: 'graphtide_live_accuracy{measure="partner_repeated"}', values: 0.5x90 }
    promql_expr_test:
      - { expr: count(ALERTS), eval_time: 9m, exp_samples: [] }
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples: [{ labels: "{}", value: 12 }]

  # A few late events, one leap after a pause, and labels that were ignored long ago are no cause. One poisoned event is.
  - interval: 1m
    input_series:
      - { series: 'graphtide_ready', values: 1x90 }
      - { series: 'graphtide_events_total', values: 0+10000x90 }
      - { series: 'graphtide_late_events_total', values: 0+50x90 }
      - { series: 'graphtide_future_events_total', values: 0x40 500x50 }
      - { series: 'graphtide_ignored_labels_total', values: 7x90 }
      - { series: 'graphtide_poisoned_total', values: 0x75 1x15 }
    promql_expr_test:
      - { expr: 'count(count_over_time(ALERTS{alertstate="firing"}[70m]))', eval_time: 70m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples: [{ labels: '{alertname="GraphtideDeadLetters"}', value: 1 }]

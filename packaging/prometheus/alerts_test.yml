# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  # Each fault starts at minute 10 on the instance "bad". The instance "good" stays healthy.
  - interval: 1m
    input_series:
      - { series: 'up{job="tailrace",instance="good"}', values: 1+0x120 }
      - { series: 'up{job="tailrace",instance="bad"}', values: 1+0x9 0+0x110 }
      - { series: 'tailrace_ready{instance="good"}', values: 1+0x120 }
      - { series: 'tailrace_ready{instance="bad"}', values: 1+0x9 0+0x110 }
      - { series: 'tailrace_channel_lost_total{instance="good",channel="c"}', values: 0+0x120 }
      - { series: 'tailrace_sink_lost_total{instance="bad",sink="k",what="bytes"}', values: _x10 7+0x110 }
      - { series: 'tailrace_sink_possibly_lost_total{instance="bad",sink="k",what="possible_losses"}', values: _x10 7+0x110 }
      - { series: 'tailrace_channel_imbalance{instance="good",channel="c"}', values: 0+0x120 }
      - { series: 'tailrace_channel_imbalance{instance="bad",channel="c"}', values: 0+0x9 -1+0x110 }
      - { series: 'tailrace_channel_fill_ratio{instance="good",channel="c"}', values: 0.3+0x120 }
      - { series: 'tailrace_channel_fill_ratio{instance="bad",channel="c"}', values: 0+0x9 0+0.015x60 }
      - { series: 'tailrace_sink_failing{instance="good",sink="k"}', values: 0+0x47 1 1 0+0x70 }
      - { series: 'tailrace_sink_failing{instance="bad",sink="k"}', values: 0+0x9 1+0x110 }
      - { series: 'tailrace_channel_oldest_event_age_seconds{instance="good",channel="c"}', values: 5+0x120 }
      - { series: 'tailrace_channel_oldest_event_age_seconds{instance="bad",channel="c"}', values: 0+0x9 0+60x110 }
      - { series: 'tailrace_sink_dead_lettered_total{instance="good",sink="k"}', values: 3+0x120 }
      - { series: 'tailrace_sink_dead_lettered_total{instance="bad",sink="k"}', values: 0+0x9 0+1x110 }
      - { series: 'tailrace_source_dead_lettered_total{instance="good",source="r"}', values: 3+0x120 }
      - { series: 'tailrace_source_dead_lettered_total{instance="bad",source="r"}', values: 0+0x9 0+1x110 }
      - { series: 'tailrace_diagnosis{instance="bad",condition="slow_disk",component="c"}', values: _x10 1+0x110 }
      - { series: 'tailrace_diagnosis{instance="bad",condition="silent_destination",component="k"}', values: _x10 1+0x110 }
      - { series: 'tailrace_stopped_components{instance="good"}', values: 0+0x120 }
      - { series: 'tailrace_stopped_components{instance="bad"}', values: 0+0x9 1+0x110 }
      - { series: 'tailrace_verdict_fact{instance="good",kind="unread",component="source r"}', values: 1+0x120 }
      - { series: 'tailrace_verdict_fact{instance="bad",kind="set_aside",component="source r"}', values: _x10 1+0x110 }
      - { series: 'tailrace_verdict_fact{instance="bad",kind="possible_loss",component="channel c"}', values: _x10 1+0x110 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: [{ labels: '{instance="bad"}', value: 15 }]
      - expr: ALERTS
        eval_time: 9m
        exp_samples: []
      - expr: ALERTS{alertname=~"Tailrace(Possibly)?LostData"}
        eval_time: 80m
        exp_samples: []

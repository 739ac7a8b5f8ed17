# For `promtool test rules`: all is quiet after 9 minutes, and every alert fires after 20.
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="nodewarden"}', values: 1x9 0x10 }
      - { series: 'nodewarden_last_good_cycle_timestamp_seconds', values: 0+60x9 540x11 }
      - { series: 'nodewarden_breaker_open{pool="gpu"}', values: 0x9 1x10 }
      - { series: 'nodewarden_pool_protected{pool="gpu"}', values: 0x9 1x10 }
      - { series: 'nodewarden_nodes_needing_a_person{pool="gpu"}', values: 2x20 }
      - { series: 'nodewarden_bootstrap_failures_total{pool="gpu", kind="resume_timeout"}', values: 0x4 1x4 4x10 }
      - { series: 'nodewarden_launch_failures_total{pool="gpu", class="quota"}', values: 0x9 1x10 }
      - { series: 'nodewarden_events_total{event="slurm_state_lost"}', values: 0x9 1x10 }
      - { series: 'nodewarden_events_total{pool="gpu", event="capacity_block_ending"}', values: 0x9 1x10 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 9m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="NodewardenDown"}', value: 1 }
          - { labels: '{alertname="NodewardenBlind"}', value: 1 }
          - { labels: '{alertname="NodewardenBreakerOpen"}', value: 1 }
          - { labels: '{alertname="NodewardenPoolProtected"}', value: 1 }
          - { labels: '{alertname="NodewardenNeedsAPerson"}', value: 1 }
          - { labels: '{alertname="NodewardenBootsFail"}', value: 1 }
          - { labels: '{alertname="NodewardenLaunchesRefused"}', value: 1 }
          - { labels: '{alertname="NodewardenError"}', value: 1 }
          - { labels: '{alertname="NodewardenCapacityBlockEnding"}', value: 1 }

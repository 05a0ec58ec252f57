rule_files: [../../../scripts/packaging/alerts.yml]

tests:
  - name: each fault raises its own alert
    interval: 1m
    input_series:
      - {series: 'up{job="nbspd", instance="down"}', values: 0x20}
      - {series: 'nbspd_problems{instance="silent", level="critical"}', values: 1x20}
      - {series: 'nbspd_frames_received_total{instance="rain"}', values: 0+1000x20}
      - {series: 'nbspd_frames_lost_total{instance="rain"}', values: 0+5x20}
      - {series: 'nbspd_frames_kernel_dropped_total{instance="busy"}', values: 0x15 1x5}
      - {series: 'nbspd_products_refused_total{instance="full"}', values: 0x15 1x5}
      - {series: 'nbspd_products_evicted_total{instance="small"}', values: 0x15 1x5}
      - {series: 'nbspd_products_damaged_total{instance="rotten"}', values: 0x15 1x5}
      - {series: 'nbspd_peer_lost_products_total{instance="late", role="master"}', values: 0x15 1x5}
      - {series: 'nbspd_client_min_time_to_loss_seconds{instance="thin"}', values: 100x20}
      - {series: 'nbspd_spool_cover_seconds{instance="thin"}', values: 3600x20}
      - {series: 'nbspd_client_max_lag_bytes{instance="thin"}', values: 9000x20}
      - {series: 'nbspd_sink_failing{instance="broken"}', values: 1x20}
      - {series: 'nbspd_sink_lag_seconds{instance="slow"}', values: 700x20}
      - {series: 'nbspd_config_in_force{instance="typo"}', values: 0x20}

      # A node with the small troubles of every day raises none.
      - {series: 'up{job="nbspd", instance="well"}', values: 1x10 0 1x10}
      - {series: 'nbspd_problems{instance="well", level="warning"}', values: 1x20}
      - {series: 'nbspd_problems{instance="well", level="critical"}', values: 0x20}
      - {series: 'nbspd_frames_received_total{instance="well"}', values: 0+100000x20}
      - {series: 'nbspd_frames_lost_total{instance="well"}', values: 0+5x20}
      - {series: 'nbspd_products_evicted_total{instance="well"}', values: 0 7x20}
      - {series: 'nbspd_client_min_time_to_loss_seconds{instance="well"}', values: 3000x20}
      - {series: 'nbspd_spool_cover_seconds{instance="well"}', values: 3600x20}
      - {series: 'nbspd_client_max_lag_bytes{instance="well"}', values: 9000x20}
      - {series: 'nbspd_sink_lag_seconds{instance="well"}', values: 5x20}
      - {series: 'nbspd_config_in_force{instance="well"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="NbspdDown", instance="down"}', value: 1}
          - {labels: '{alertname="NbspdUnhealthy", instance="silent"}', value: 1}
          - {labels: '{alertname="NbspdLosingFrames", instance="rain"}', value: 1}
          - {labels: '{alertname="NbspdKernelDrops", instance="busy"}', value: 1}
          - {labels: '{alertname="NbspdRefusingProducts", instance="full"}', value: 1}
          - {labels: '{alertname="NbspdEvictingProducts", instance="small"}', value: 1}
          - {labels: '{alertname="NbspdDamagedSpool", instance="rotten"}', value: 1}
          - {labels: '{alertname="NbspdGapFromMaster", instance="late"}', value: 1}
          - {labels: '{alertname="NbspdClientAboutToLose", instance="thin"}', value: 1}
          - {labels: '{alertname="NbspdActionStuck", instance="broken"}', value: 1}
          - {labels: '{alertname="NbspdActionStuck", instance="slow"}', value: 1}
          - {labels: '{alertname="NbspdConfigRejected", instance="typo"}', value: 1}

# Prometheus alert rules for nbspd and nbspslave. They expect the scrape job to
# be named "nbspd". A node's status page gives the remedy for each.
groups:
  - name: nbspd
    rules:
      - alert: NbspdDown
        expr: up{job="nbspd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer; check the daemon and its log"

      # The verdict of /healthz: a silent feed, a failing spool or a lost master.
      - alert: NbspdUnhealthy
        expr: nbspd_problems{level="critical"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost a feed or its spool; run nbspctl status"

      - alert: NbspdLosingFrames
        expr: rate(nbspd_frames_lost_total[10m]) > 0.001 * rate(nbspd_frames_received_total[10m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} misses over 0.1% of the frames of {{ $labels.address }}; check the signal"

      - alert: NbspdKernelDrops
        expr: increase(nbspd_frames_kernel_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The kernel of {{ $labels.instance }} drops frames; raise net.core.rmem_max"

      - alert: NbspdRefusingProducts
        expr: increase(nbspd_products_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused products; its log says why"

      - alert: NbspdEvictingProducts
        expr: increase(nbspd_products_evicted_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Products left the spool of {{ $labels.instance }} undelivered; raise its limit"

      - alert: NbspdDamagedSpool
        expr: increase(nbspd_products_damaged_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The spool of {{ $labels.instance }} is damaged; run nbspctl verify and check the disk"

      - alert: NbspdGapFromMaster
        expr: increase(nbspd_peer_lost_products_total{role="master"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.peer }} no longer had products that {{ $labels.instance }} needed"

      - alert: NbspdClientAboutToLose
        expr: nbspd_client_min_time_to_loss_seconds < 0.25 * nbspd_spool_cover_seconds and nbspd_client_max_lag_bytes > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A client of {{ $labels.instance }} has used three quarters of the outage that the spool covers"

      - alert: NbspdActionStuck
        expr: nbspd_sink_failing == 1 or nbspd_sink_lag_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sink }} on {{ $labels.instance }} is failing or over 10 minutes behind"

      - alert: NbspdConfigRejected
        expr: nbspd_config_in_force == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejected its configuration files; nbspctl reload says why"

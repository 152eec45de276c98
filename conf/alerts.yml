# Prometheus alert rules for keepwarm. List this file under `rule_files`, and name the scrape job
# `keepwarm`. For most alerts, `keepwarm doctor` on the instance gives the evidence and the fix.
groups:
  - name: keepwarm
    rules:
      - alert: KeepwarmDown
        expr: up{job="keepwarm"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "keepwarm on {{ $labels.instance }} does not answer"

      - alert: KeepwarmUpstreamFailing
        expr: |
          sum without (type) (rate(keepwarm_errors_total{
            type!~"connection_limit_reached|http_request_denied|http_request_error|destination_ip_prohibited"}[5m]))
          > 0.05 * (rate(keepwarm_requests_total[5m]) + rate(keepwarm_tunnels_total[5m]))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Over 5% of requests to {{ $labels.route }} fail"

      - alert: KeepwarmPoolRefusing
        expr: rate(keepwarm_errors_total{type="connection_limit_reached"}[2m]) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "Requests to {{ $labels.route }} get 503 because no connection is free"

      - alert: KeepwarmPoolQueueing
        expr: avg_over_time(keepwarm_pool_pending[2m]) >= 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Requests to {{ $labels.route }} keep waiting for a connection"

      - alert: KeepwarmLowReuse
        expr: |
          rate(keepwarm_connections_reused_total{route!="other"}[10m])
            / rate(keepwarm_requests_total[10m]) < 0.5
          and rate(keepwarm_connections_opened_total[10m]) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of requests to {{ $labels.route }} reuse a connection"

      - alert: KeepwarmStaleConnections
        expr: increase(keepwarm_connections_stale_total[10m]) > 5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Reused connections to {{ $labels.route }} keep dying during requests"

      - alert: KeepwarmNearMaxClients
        expr: keepwarm_clients / keepwarm_max_clients > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "keepwarm on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of max_clients"

      - alert: KeepwarmReloadRefused
        expr: keepwarm_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "keepwarm on {{ $labels.instance }} refused its file, and would not restart with it"

      - alert: KeepwarmCapturePaused
        expr: avg_over_time(keepwarm_capture_active[2m]) < 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Capture on {{ $labels.instance }} is paused, so apps connect directly"

      - alert: KeepwarmLogLinesDropped
        expr: increase(keepwarm_log_lines_dropped_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "keepwarm on {{ $labels.instance }} is dropping {{ $labels.log }} log lines"

      - alert: KeepwarmUpstream5xx
        expr: |
          sum without (class) (rate(keepwarm_responses_total{class="5xx"}[5m]))
          > 0.05 * sum without (class) (rate(keepwarm_responses_total[5m]))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.route }} answers over 5% of requests with a 5xx status"

      - alert: KeepwarmRateLimited
        expr: |
          rate(keepwarm_rate_limited_total[5m])
          > 0.05 * sum without (class) (rate(keepwarm_responses_total[5m]))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.route }} answers over 5% of requests with status 429"

      # increase() misses what a route counted before its first scrape. The second line finds that.
      - alert: KeepwarmWritesDropped
        expr: |
          increase(keepwarm_abandoned_total[10m]) > 0
          or keepwarm_abandoned_total > 0 unless keepwarm_abandoned_total offset 10m
        labels:
          severity: warning
        annotations:
          summary: "Writes to {{ $labels.route }} were dropped because their app gave up"

      - alert: KeepwarmCertificateRejected
        expr: |
          increase(keepwarm_rejected_certificates_total[30m]) > 0
          or keepwarm_rejected_certificates_total > 0
            unless keepwarm_rejected_certificates_total offset 30m
        labels:
          severity: warning
        annotations:
          summary: "An app rejects keepwarm's certificate for {{ $labels.route }}"

      - alert: KeepwarmBackendEjected
        expr: max_over_time(keepwarm_backend_ejected[1m]) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.address }} keeps failing, and is left out of {{ $labels.route }}"

      - alert: KeepwarmNearMaxBuffered
        expr: keepwarm_buffered_bytes / keepwarm_max_buffered_bytes > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "keepwarm on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of max_buffered"

      - alert: KeepwarmCaExpiring
        expr: keepwarm_ca_expiry_timestamp_seconds - time() < 30 * 86400
        labels:
          severity: warning
        annotations:
          summary: "The CA of keepwarm on {{ $labels.instance }} has less than 30 days left"

      - alert: KeepwarmClientCertExpiring
        expr: keepwarm_client_cert_expiry_timestamp_seconds - time() < 30 * 86400
        labels:
          severity: warning
        annotations:
          summary: "The client certificate of rule {{ $labels.rule }} has less than 30 days left"

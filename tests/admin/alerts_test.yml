# For `promtool test rules`. Each alert is silent at first, and then fires for the sick series alone.
rule_files: [../../conf/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a daemon that stays down, not one that restarts
    interval: 1m
    input_series:
      - series: 'up{job="keepwarm", instance="web1"}'
        values: 1 0x30
      - series: 'up{job="keepwarm", instance="web2"}'
        values: 1x18 0 1x11
      - series: 'up{job="other", instance="web3"}'
        values: 0x30
    alert_rule_test:
      - {alertname: KeepwarmDown, eval_time: 1m}
      - alertname: KeepwarmDown
        eval_time: 19m
        exp_alerts:
          - exp_labels: {job: keepwarm, instance: web1, severity: critical}
            exp_annotations:
              summary: keepwarm on web1 does not answer

  - name: upstream failures, not denials
    interval: 1m
    input_series:
      - series: 'keepwarm_errors_total{instance="web1", route="https://api:443", rule="api", type="connection_refused"}'
        values: 0+25x30
      - series: 'keepwarm_requests_total{instance="web1", route="https://api:443", rule="api"}'
        values: 0+100x30
      - series: 'keepwarm_tunnels_total{instance="web1", route="https://api:443", rule="api"}'
        values: 0x30
      - series: 'keepwarm_errors_total{instance="web1", route="https://fine:443", rule="fine", type="http_request_denied"}'
        values: 0+50x30
      - series: 'keepwarm_errors_total{instance="web1", route="https://fine:443", rule="fine", type="connection_refused"}'
        values: 0+1x30
      - series: 'keepwarm_requests_total{instance="web1", route="https://fine:443", rule="fine"}'
        values: 0+100x30
      - series: 'keepwarm_tunnels_total{instance="web1", route="https://fine:443", rule="fine"}'
        values: 0x30
    alert_rule_test:
      - {alertname: KeepwarmUpstreamFailing, eval_time: 4m}
      - alertname: KeepwarmUpstreamFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, route: "https://api:443", rule: api, severity: critical}
            exp_annotations:
              summary: Over 5% of requests to https://api:443 fail

  - name: lasting refusals, not one burst
    interval: 1m
    input_series:
      - series: 'keepwarm_errors_total{instance="web1", route="https://api:443", rule="api", type="connection_limit_reached"}'
        values: 0+5x30
      - series: 'keepwarm_errors_total{instance="web1", route="https://fine:443", rule="fine", type="connection_limit_reached"}'
        values: 0x18 40x12
    alert_rule_test:
      - {alertname: KeepwarmPoolRefusing, eval_time: 2m}
      - alertname: KeepwarmPoolRefusing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, route: "https://api:443", rule: api, type: connection_limit_reached, severity: critical}
            exp_annotations:
              summary: Requests to https://api:443 get 503 because no connection is free

  - name: a standing queue, not a passing one
    interval: 1m
    input_series:
      - series: 'keepwarm_pool_pending{instance="web1", route="https://api:443", rule="api"}'
        values: 4x30
      - series: 'keepwarm_pool_pending{instance="web1", route="https://fine:443", rule="fine"}'
        values: 0x18 50 0x11
    alert_rule_test:
      - {alertname: KeepwarmPoolQueueing, eval_time: 4m}
      - alertname: KeepwarmPoolQueueing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, route: "https://api:443", rule: api, severity: warning}
            exp_annotations:
              summary: Requests to https://api:443 keep waiting for a connection

  - name: a busy route that reopens, not a quiet one
    interval: 1m
    input_series:
      - series: 'keepwarm_connections_reused_total{instance="web1", route="https://api:443", rule="api"}'
        values: 0+25x30
      - series: 'keepwarm_connections_opened_total{instance="web1", route="https://api:443", rule="api"}'
        values: 0+75x30
      - series: 'keepwarm_requests_total{instance="web1", route="https://api:443", rule="api"}'
        values: 0+100x30
      - series: 'keepwarm_connections_reused_total{instance="web1", route="https://fine:443", rule="fine"}'
        values: 0x30
      - series: 'keepwarm_connections_opened_total{instance="web1", route="https://fine:443", rule="fine"}'
        values: 0+1x30
      - series: 'keepwarm_requests_total{instance="web1", route="https://fine:443", rule="fine"}'
        values: 0+1x30
    alert_rule_test:
      - {alertname: KeepwarmLowReuse, eval_time: 10m}
      - alertname: KeepwarmLowReuse
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, route: "https://api:443", rule: api, severity: warning}
            exp_annotations:
              summary: Only 25% of requests to https://api:443 reuse a connection

  - name: stale connections that go on, not one restart
    interval: 1m
    input_series:
      - series: 'keepwarm_connections_stale_total{instance="web1", route="https://api:443", rule="api"}'
        values: 0+3x30
      - series: 'keepwarm_connections_stale_total{instance="web1", route="https://fine:443", rule="fine"}'
        values: 0x11 30x19
    alert_rule_test:
      - {alertname: KeepwarmStaleConnections, eval_time: 10m}
      - alertname: KeepwarmStaleConnections
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, route: "https://api:443", rule: api, severity: warning}
            exp_annotations:
              summary: Reused connections to https://api:443 keep dying during requests

  - name: clients near the limit
    interval: 1m
    input_series:
      - series: 'keepwarm_clients{instance="web1"}'
        values: 95x30
      - series: 'keepwarm_max_clients{instance="web1"}'
        values: 100x30
      - series: 'keepwarm_clients{instance="web2"}'
        values: 50x30
      - series: 'keepwarm_max_clients{instance="web2"}'
        values: 100x30
    alert_rule_test:
      - {alertname: KeepwarmNearMaxClients, eval_time: 4m}
      - alertname: KeepwarmNearMaxClients
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, severity: warning}
            exp_annotations:
              summary: keepwarm on web1 is at 95% of max_clients

  - name: capture that stays paused
    interval: 1m
    input_series:
      - series: 'keepwarm_capture_active{instance="web1"}'
        values: 0x30
      - series: 'keepwarm_capture_active{instance="web2"}'
        values: 1x17 0 1x12
    alert_rule_test:
      - {alertname: KeepwarmCapturePaused, eval_time: 4m}
      - alertname: KeepwarmCapturePaused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, severity: warning}
            exp_annotations:
              summary: Capture on web1 is paused, so apps connect directly

  - name: a bad file that is left in place
    interval: 1m
    input_series:
      - series: 'keepwarm_last_reload_successful{instance="web1"}'
        values: 0x30
      - series: 'keepwarm_last_reload_successful{instance="web2"}'
        values: 0x2 1x28
    alert_rule_test:
      - {alertname: KeepwarmReloadRefused, eval_time: 4m}
      - alertname: KeepwarmReloadRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, severity: warning}
            exp_annotations:
              summary: keepwarm on web1 refused its file, and would not restart with it

  - name: lines dropped lately, not long ago
    interval: 1m
    input_series:
      - series: 'keepwarm_log_lines_dropped_total{instance="web1", log="access"}'
        values: 0x15 7x15
      - series: 'keepwarm_log_lines_dropped_total{instance="web2", log="access"}'
        values: 900x30
    alert_rule_test:
      - {alertname: KeepwarmLogLinesDropped, eval_time: 10m}
      - alertname: KeepwarmLogLinesDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, log: access, severity: warning}
            exp_annotations:
              summary: keepwarm on web1 is dropping access log lines

  - name: many 5xx, not a few, and not 4xx
    interval: 1m
    input_series:
      - series: 'keepwarm_responses_total{instance="web1", route="https://api:443", rule="api", class="5xx"}'
        values: 0+10x30
      - series: 'keepwarm_responses_total{instance="web1", route="https://api:443", rule="api", class="2xx"}'
        values: 0+90x30
      - series: 'keepwarm_responses_total{instance="web1", route="https://fine:443", rule="fine", class="5xx"}'
        values: 0+2x30
      - series: 'keepwarm_responses_total{instance="web1", route="https://fine:443", rule="fine", class="4xx"}'
        values: 0+98x30
    alert_rule_test:
      - {alertname: KeepwarmUpstream5xx, eval_time: 4m}
      - alertname: KeepwarmUpstream5xx
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, route: "https://api:443", rule: api, severity: critical}
            exp_annotations:
              summary: https://api:443 answers over 5% of requests with a 5xx status

  - name: one write dropped lately, not many long ago
    interval: 1m
    input_series:
      - series: 'keepwarm_abandoned_total{instance="web1", route="https://api:443", rule="api"}'
        values: 0x15 1x15
      - series: 'keepwarm_abandoned_total{instance="web1", route="https://fine:443", rule="fine"}'
        values: 40x30
    alert_rule_test:
      - {alertname: KeepwarmWritesDropped, eval_time: 12m}
      - alertname: KeepwarmWritesDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, route: "https://api:443", rule: api, severity: warning}
            exp_annotations:
              summary: Writes to https://api:443 were dropped because their app gave up

  - name: a CA in its last 30 days
    interval: 1m
    input_series:
      - series: 'keepwarm_ca_expiry_timestamp_seconds{instance="web1"}'
        values: 2592900x30  # 30 days and 15 minutes after the test's start
      - series: 'keepwarm_ca_expiry_timestamp_seconds{instance="web2"}'
        values: 31536000x30
    alert_rule_test:
      - {alertname: KeepwarmCaExpiring, eval_time: 10m}
      - alertname: KeepwarmCaExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, severity: warning}
            exp_annotations:
              summary: The CA of keepwarm on web1 has less than 30 days left

  - name: a certificate rejected before the route's first scrape, not one long ago
    interval: 5m
    input_series:
      - series: 'keepwarm_rejected_certificates_total{instance="web1", route="https://api:443", rule="api"}'
        values: _x10 3x10
      - series: 'keepwarm_rejected_certificates_total{instance="web1", route="https://fine:443", rule="fine"}'
        values: 3x20
    alert_rule_test:
      - {alertname: KeepwarmCertificateRejected, eval_time: 45m}
      - alertname: KeepwarmCertificateRejected
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: web1, route: "https://api:443", rule: api, severity: warning}
            exp_annotations:
              summary: An app rejects keepwarm's certificate for https://api:443

  - name: a backend that stays out, not one that comes back
    interval: 1m
    input_series:
      - series: 'keepwarm_backend_ejected{instance="web1", route="https://api:443", rule="api", address="192.0.2.1:443"}'
        values: 1x30
      - series: 'keepwarm_backend_ejected{instance="web1", route="https://api:443", rule="api", address="192.0.2.2:443"}'
        values: 0x17 1 1 0x10
    alert_rule_test:
      - {alertname: KeepwarmBackendEjected, eval_time: 4m}
      - alertname: KeepwarmBackendEjected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, route: "https://api:443", rule: api, address: "192.0.2.1:443", severity: warning}
            exp_annotations:
              summary: 192.0.2.1:443 keeps failing, and is left out of https://api:443

  - name: buffers near their limit, not buffers with none
    interval: 1m
    input_series:
      - series: 'keepwarm_buffered_bytes{instance="web1"}'
        values: 950x30
      - series: 'keepwarm_max_buffered_bytes{instance="web1"}'
        values: 1000x30
      - series: 'keepwarm_buffered_bytes{instance="web2"}'
        values: 5000x30
      - series: 'keepwarm_max_buffered_bytes{instance="web2"}'
        values: Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf
    alert_rule_test:
      - {alertname: KeepwarmNearMaxBuffered, eval_time: 4m}
      - alertname: KeepwarmNearMaxBuffered
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: web1, severity: warning}
            exp_annotations:
              summary: keepwarm on web1 is at 95% of max_buffered

  - name: many 429s, and a client certificate near its end
    interval: 1m
    input_series:
      - series: 'keepwarm_rate_limited_total{route="https://api:443"}'
        values: 0+10x30
      - series: 'keepwarm_responses_total{route="https://api:443", class="4xx"}'
        values: 0+20x30
      - series: 'keepwarm_rate_limited_total{route="https://fine:443"}'
        values: 0+1x30
      - series: 'keepwarm_responses_total{route="https://fine:443", class="2xx"}'
        values: 0+99x30
      - series: 'keepwarm_client_cert_expiry_timestamp_seconds{rule="bank"}'
        values: 86400x30
      - series: 'keepwarm_client_cert_expiry_timestamp_seconds{rule="fine"}'
        values: 8640000x30
    alert_rule_test:
      - alertname: KeepwarmRateLimited
        eval_time: 20m
        exp_alerts:
          - exp_labels: {route: "https://api:443", severity: critical}
            exp_annotations:
              summary: https://api:443 answers over 5% of requests with status 429
      - alertname: KeepwarmClientCertExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {rule: bank, severity: warning}
            exp_annotations:
              summary: The client certificate of rule bank has less than 30 days left

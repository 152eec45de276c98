# keepwarm's configuration. Every key is optional, and the values shown are the defaults.
# Remove the "# " before a setting to change it, then run: keepwarm check && keepwarm reload

listen: 127.0.0.1:3180            # one or a list: HOST:PORT, "[::1]:PORT", PORT, unix:PATH
admin: 127.0.0.1:3181             # statistics, metrics and the dashboard; or off
# allow: [127.0.0.0/8, "::1"]     # networks that may use the TCP listeners
# socket_mode: "0660"             # the permissions of unix sockets
# socket_group: off
# connect_ports: [443]            # where CONNECT from another host may go; or any
# via: false                      # add a Via header; nginx then does not compress by default
# shutdown_timeout: 30s
# state_dir:                      # what is learned survives a restart here; systemd sets one

log:
  # level: info                   # error, warn, info or debug
  # access: off                   # off, stderr or a path; one JSON object a line

dns:
  # servers: []                   # ADDRESS[:PORT]; empty means the system's
  # hosts: {}                     # NAME: ADDRESS, or a list of addresses

limits:
  # max_total: 8192               # pooled connections, all routes together
  # max_clients: 16384            # open client connections, tunnels included
  # max_header_size: 64KiB
  # max_buffered: 128MiB          # memory for the heads and bodies of all requests together
  # client_head_timeout: 60s      # to send a request's first line and headers
  # client_idle_timeout: 5m       # a client's idle time between requests
  # client_stall_timeout: off     # a client's pause while it sends or reads a body
  # tls_threads: auto             # threads for TLS handshakes: auto, a number, or 0 for none

# Pools apps that have no proxy setting. It also needs keepwarm-capture.service.
# capture:
#   users: []                     # such as [www-data]; or all
#   groups: []
#   ports: [80, 443]
#   except: []                    # destination networks that are not captured
#   port: 3182

# Every host gets a pool with these settings, whether or not a rule names it.
defaults:
  # max_per_route: 4096
  # max_pending: off              # requests that may wait for a connection; the rest get 503
  # max_connecting: 32            # connections being opened at once
  # min_idle: 0                   # connections kept ready
  # reuse_order: lifo             # or fifo

  # lease_timeout: 30s            # waiting for a connection
  # connect_timeout: 10s          # DNS, TCP and TLS together
  # response_timeout: off         # silence from the upstream before or during its response
  # tunnel_timeout: off           # silence in both directions

  # ttl: 10m                      # a connection's age limit; with 0, none is reused
  # idle_timeout: 5m
  # learn_idle_timeout: true      # learn when the upstream closes idle connections, and close first
  # max_requests: off             # per connection
  # validate_after_inactivity: 2s # check a connection before use if it was idle for this long
  # validate_request: off         # a request to send as that check, such as HEAD /health
  # validate_timeout: 1s
  # tcp_keepalive: 30s
  # retry: idempotent             # never, idempotent, keyed (also with Idempotency-Key) or always
  # eject_after: 5                # failures in a row that take an address out of use
  # abandoned_writes: auto        # auto drops a write if its app gave up waiting; or send, or drop

  # scheme: keep                  # with https, an http:// request leaves over TLS
  # rewrite_to_http: false        # change redirects and cookies to suit an app that uses http://
  # keep_host: false              # send the app's own Host, even if it differs from the URL
  # http_version: "1.1"           # auto or 2 for HTTP/2
  # parent: off                   # http://[USER:PASSWORD@]HOST:PORT
  # intercept: false              # pool the app's https:// calls: true or always; this needs ca
  # deny: false                   # for an allow list, set true here and false in the rules
  # users: any                    # or a list of local users; with cert_file, those who can read the key
  # wire_log: false               # log headers, with credentials masked

  tls:
    # verify: true
    # ca_file: off                # in place of the system's trust store
    # cert_file: off              # with key_file: a client certificate
    # key_file: off
    # server_name: off            # in place of the route's host
    # min_version: system         # as in openssl.cnf, but at least "1.2"
    # legacy: false               # allow small keys, old ciphers and no secure renegotiation

# For intercept. Make the files with: keepwarm ca init --root ROOT --dir DIR HOST...
ca:
  # cert_file:
  # key_file:

# Files that hold more rules, under their own upstreams key. Their rules come first.
# include: []                     # a pattern or a list, as in conf.d/*.yaml

# Rules. The first one that matches is used, and its other settings come from defaults. Examples:
upstreams:
  # The app calls http://api.example.com, and keepwarm sends that over pooled TLS connections.
  # - match: api.example.com
  #   name: payments
  #   scheme: https
  #   max_per_route: 20
  #   min_idle: 2

  # The app has only a base-URL setting, which becomes http://127.0.0.1:9001.
  # - match: search.example.com
  #   scheme: https
  #   listen: 127.0.0.1:9001

  # These hosts are reached through another proxy.
  # - match: ["*.partner.example", "partner.example"]
  #   parent: http://proxy.example.com:3128

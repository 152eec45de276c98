# keepwarm's configuration. Every key is optional, and the values shown are the defaults.
# Remove the "# " before a setting to change it, then run: keepwarm check && keepwarm reload

listen: 127.0.0.1:3180            # one or a list: HOST:PORT, "[::1]:PORT", PORT, unix:PATH
admin: 127.0.0.1:3181             # statistics, metrics and the dashboard; or off
# allow: [127.0.0.0/8, "::1"]     # networks that may use the TCP listeners
# socket_mode: "0660"             # of unix sockets
# socket_group:
# connect_ports: [443]            # where CONNECT from another host may go; or any
# via: false                      # add Via; it makes a stock nginx origin stop compressing
# shutdown_timeout: 30s

log:
  # level: info                   # error, warn, info or debug
  # access: off                   # off, stderr or a path; one JSON object a line

dns:
  # servers: []                   # ADDRESS[:PORT]; empty means the system's
  # hosts: {}                     # NAME: ADDRESS, or a list of addresses

limits:
  # max_total: 1024               # pooled connections, all routes together
  # max_clients: 16384            # open client connections, tunnels included
  # max_header_size: 64KiB
  # max_buffered: 128MiB          # memory for the heads and bodies of all requests together
  # client_head_timeout: 60s      # for a whole request head
  # client_idle_timeout: 5m       # between requests
  # client_stall_timeout: 10m     # for a transfer that the client holds up
  # tls_threads: auto             # for TLS handshakes: auto, a number, or 0 for none

# capture:                        # with keepwarm-capture.service, pools apps that know of no proxy
#   users: []                     # such as [www-data]; or all
#   groups: []
#   ports: [80, 443]
#   except: []                    # networks to leave alone
#   port: 3182

# Every host gets a pool with these settings, whether or not a rule names it.
defaults:
  # max_per_route: 128
  # max_pending: 1024             # requests waiting for a connection; beyond it, 503
  # max_connecting: 32            # connections being opened at once
  # min_idle: 0                   # connections kept ready
  # reuse_order: lifo             # or fifo

  # lease_timeout: 30s            # waiting for a connection
  # connect_timeout: 10s          # DNS, TCP and TLS together
  # response_timeout: 5m          # silence from the upstream while it owes bytes
  # tunnel_timeout: 1h            # silence in both directions

  # ttl: 10m                      # a connection's age limit; 0 never reuses
  # idle_timeout: 55s
  # learn_idle_timeout: true      # retire connections before the upstream is seen to close them
  # max_requests: off             # per connection
  # validate_after_inactivity: 2s # check a connection idle this long before using it
  # validate_request: off         # check by a round trip, such as HEAD /health
  # validate_timeout: 1s
  # tcp_keepalive: 30s
  # retry: idempotent             # never, idempotent, keyed (also with Idempotency-Key) or always
  # eject_after: 5                # failures in a row that take an address out of use
  # abandoned_writes: auto        # drop a write whose app gave up; or always send, or always drop

  # scheme: keep                  # https: an http:// request leaves over TLS
  # rewrite_to_http: false        # map such a route's redirects and cookies back to http://
  # keep_host: false              # route by the URL, but send the app's own Host
  # http_version: "1.1"           # auto or 2 for HTTP/2
  # parent: off                   # http://[USER:PASSWORD@]HOST:PORT
  # intercept: false              # pool the requests inside CONNECT; needs ca
  # deny: false                   # true here and false on rules makes an allow list
  # users: any                    # or a list of the local users who may use the rule
  # wire_log: false               # log heads, with credentials masked

  tls:
    # verify: true
    # ca_file:                    # in place of the system's trust store
    # cert_file:                  # with key_file: a client certificate
    # key_file:
    # server_name:                # in place of the route's host
    # min_version: "1.2"
    # legacy: false               # for small keys, old ciphers, no secure renegotiation

# For intercept. Make the files with: keepwarm ca init --root ROOT --dir DIR HOST...
ca:
  # cert_file:
  # key_file:

# Files that hold more rules, under their own upstreams key. Their rules come first.
# include: []                     # a pattern or a list, as in conf.d/*.yaml

# Rules. The first that matches wins, and takes what it doesn't set from defaults. Examples:
upstreams:
  # The app calls http://api.example.com, and keepwarm carries that over warm TLS connections.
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

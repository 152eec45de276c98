# keepwarm's configuration. Every key is optional. For all keys and their defaults, see
# `man keepwarm.yaml` or docs/configuration.md. After a change: keepwarm check && keepwarm reload

listen: 127.0.0.1:3180
admin: 127.0.0.1:3181

# Files that hold more rules, such as the one that `keepwarm add` writes. Their rules come first.
include: conf.d/*.yaml

# Every host gets a pool with these settings, whether or not a rule names it. For example:
defaults:
  # idle_timeout: 30s

# The first rule that matches is used, and its other settings come from defaults. For example:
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

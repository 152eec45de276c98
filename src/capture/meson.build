sources += files(
  'firewall.c',
  'heartbeat.c',
  'monitor.c',
  'nftables.c',
  'obstacle.c',
  'removal.c',
  'routing.c',
  'ruleset.c',
  'transparent.c',
)

sources += files(
  'heartbeat.c',
  'monitor.c',
  'nftables.c',
  'redirect.c',
)

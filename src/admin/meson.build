sources += files(
  'admin.c',
  'connections.c',
  'guard.c',
  'history.c',
  'metrics.c',
  'reply.c',
  'server.c',
  'settings.c',
  'stats.c',
)

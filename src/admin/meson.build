sources += files(
  'admin.c',
  'apps.c',
  'connections.c',
  'guard.c',
  'history.c',
  'metrics.c',
  'reply.c',
  'server.c',
  'settings.c',
  'stats.c',
)

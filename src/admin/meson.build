sources += files(
  'admin.c',
  'guard.c',
  'json_writer.c',
  'reply.c',
  'server.c',
  'stats.c',
)

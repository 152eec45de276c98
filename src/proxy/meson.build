sources += files(
  'access_log.c',
  'client.c',
  'entrance.c',
  'exchange.c',
  'intercept.c',
  'presence.c',
  'proxy.c',
  'reply.c',
  'request.c',
  'tunnel.c',
)

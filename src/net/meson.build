sources += files(
  'address.c',
  'closer.c',
  'happy_eyeballs.c',
  'io.c',
  'listener.c',
  'pipe.c',
  'stream.c',
  'stream_handshake.c',
  'stream_tls.c',
  'tcp.c',
  'thread_pool.c',
  'tls_failure.c',
)

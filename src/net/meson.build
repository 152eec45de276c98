sources += files(
  'address.c',
  'listener.c',
  'tls_context.c',
)

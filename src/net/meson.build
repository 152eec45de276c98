sources += files(
  'address.c',
  'tls_context.c',
)

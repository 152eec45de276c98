sources += files(
  'address.c',
  'ca.c',
  'ca_certificate.c',
  'listener.c',
  'tls_context.c',
)

sources += files(
  'ca.c',
  'certificate.c',
  'file.c',
  'restarts.c',
  'server.c',
  'terms.c',
)

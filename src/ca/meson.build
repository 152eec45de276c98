sources += files(
  'ca.c',
  'certificate.c',
  'file.c',
  'server.c',
  'terms.c',
)

sources += files(
  'address.c',
<<<<<<< Updated upstream
  'ca.c',
  'ca_certificate.c',
=======
  'address_book.c',
  'dialer.c',
  'dns_client.c',
>>>>>>> Stashed changes
  'listener.c',
  'pipe.c',
  'resolver.c',
  'stream.c',
  'stream_tls.c',
  'tcp.c',
  'tls_client.c',
  'tls_context.c',
)

sources += files(
  'address_book.c',
  'channel.c',
  'client.c',
  'host_files.c',
  'resolver.c',
)

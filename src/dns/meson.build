sources += files(
  'channel.c',
  'client.c',
  'host_files.c',
  'resolver.c',
)

sources += files(
  'names.c',
  'peer.c',
  'socket_table.c',
)

sources += files(
  'client.c',
  'context.c',
  'file.c',
  'hello.c',
  'system_roots.c',
)

sources += files(
  'client.c',
  'context.c',
  'file.c',
  'hello.c',
)

sources += files(
  'body.c',
  'field.c',
  'mask.c',
  'message.c',
  'parser.c',
  'request.c',
  'url.c',
  'writer.c',
)

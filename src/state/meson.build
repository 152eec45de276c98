sources += files(
  'file.c',
  'format.c',
  'state.c',
)

sources += files(
  'library.c',
  'window.c',
)

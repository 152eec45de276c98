cli_sources = files(
  'main.c',
  'options.c',
)

cli_sources = files(
  'admin_client.c',
  'main.c',
  'options.c',
)

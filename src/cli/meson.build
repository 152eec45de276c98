cli_sources = files(
  'admin_client.c',
  'check.c',
  'doctor.c',
  'main.c',
  'options.c',
  'reload.c',
  'stats.c',
  'stats_table.c',
  'terminal.c',
)

cli_sources = files(
  'admin_client.c',
  'ca.c',
  'check.c',
  'doctor.c',
  'env.c',
  'exec.c',
  'main.c',
  'options.c',
  'probe.c',
  'probe_client.c',
  'probe_report.c',
  'reload.c',
  'stats.c',
  'stats_table.c',
  'terminal.c',
)
subdir('steering')

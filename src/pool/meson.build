sources += files(
  'conn.c',
  'core.c',
  'idle_estimate.c',
  'pool.c',
  'report.c',
  'schedule.c',
)

sources += files(
  'conn.c',
  'core.c',
  'match.c',
  'pool.c',
  'report.c',
  'safe_age.c',
  'schedule.c',
)

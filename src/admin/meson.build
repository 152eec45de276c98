sources += files(
  'admin.c',
  'advice.c',
  'connections.c',
  'doctor.c',
  'guard.c',
  'history.c',
  'json_writer.c',
  'labels.c',
  'metrics.c',
  'reply.c',
  'server.c',
  'stats.c',
  'symptoms.c',
)
sources += custom_target(
  'dashboard',
  input: ['dashboard/index.html', 'dashboard/style.css', 'dashboard/icon.svg', 'dashboard/app.js',
          'dashboard/chart.js', 'dashboard/format.js'],
  output: 'dashboard_files.c',
  command: [embed, 'dashboard_files', '@INPUT@'],
  capture: true,
)

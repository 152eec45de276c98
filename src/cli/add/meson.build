cli_sources += files(
  'capture_service.c',
  'change.c',
  'commands.c',
  'handshake.c',
  'php.c',
  'plan.c',
  'programs.c',
  'refusals.c',
  'root.c',
  'site.c',
  'supervisor.c',
  'upstream.c',
)

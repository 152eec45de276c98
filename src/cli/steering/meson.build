cli_sources += files(
  'java.c',
  'steering.c',
  'trust.c',
  'workspace.c',
)
cli_sources += custom_target(
  'preload.cjs.bytes', input: 'preload.cjs', output: 'preload.cjs.bytes', capture: true,
  command: ['sh', '-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'])

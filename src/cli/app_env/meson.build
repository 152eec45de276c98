cli_sources += files(
  'app_env.c',
  'cache.c',
  'hashed_folder.c',
  'java.c',
  'php.c',
  'roots.c',
  'trust.c',
  'workspace.c',
)
cli_sources += custom_target('node_preload', input: 'preload.cjs', output: 'node_preload.c',
                             command: [embed, 'node_preload', '@INPUT@'], capture: true)
cli_sources += custom_target('php_prepend', input: 'prepend.php', output: 'php_prepend.c',
                             command: [embed, 'php_prepend', '@INPUT@'], capture: true)

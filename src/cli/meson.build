cli_sources = files(
  'check.c',
  'main.c',
  'options.c',
)
# Once the config loader is in the build, move this into the list above.
core = [core, declare_dependency(
  link_with: static_library('admin_client', 'admin_client.c', dependencies: core))]

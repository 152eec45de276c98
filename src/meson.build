# Each folder includes only those before it.
sources = []
foreach layer : ['base', 'http', 'pool', 'net', 'config', 'upstream', 'proxy', 'admin', 'daemon']
  subdir(layer)
endforeach
sources += files('net/client_hello.c', 'net/peer.c', 'net/peer_names.c', 'net/socket_table.c')

core = declare_dependency(link_with: static_library('core', sources, dependencies: libraries),
                          include_directories: '.', dependencies: libraries)
subdir('cli')

# Each folder includes only those before it.
sources = []
foreach layer : ['base', 'http', 'pool', 'net', 'config', 'capture', 'upstream', 'proxy', 'admin', 'daemon']
  subdir(layer)
endforeach

core = declare_dependency(link_with: static_library('core', sources, dependencies: libraries),
                          include_directories: '.', dependencies: libraries)
subdir('cli')

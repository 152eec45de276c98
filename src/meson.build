# Each folder includes only those before it.
sources = []
layers = [
  'base',
  'state',
  'tls',
  'net',
  'dns',
  'ca',
  'peer',
  'http',
  'http2',
  'pool',
  'config',
  'capture',
  'upstream',
  'proxy',
  'doctor',
  'dashboard',
  'admin',
  'daemon',
]
foreach layer : layers
  subdir(layer)
endforeach

core = declare_dependency(link_with: static_library('core', sources, dependencies: libraries),
                          include_directories: '.', dependencies: libraries)
subdir('cli')

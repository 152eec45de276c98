project('keepwarm', 'c',
        version: '0.3.0',
        license: 'MIT',
        meson_version: '>= 0.61',
        default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized',
                          'b_pie=true', 'b_lto=true'])

cc = meson.get_compiler('c')
systemd = get_option('systemd').allowed()
nftables = dependency('libnftables', required: get_option('capture'))
# From the versions of scripts/test-systems to those of scripts/test-new-libraries.
libraries = [
  dependency('libevent_core', version: '>= 2.1.12'),
  dependency('openssl', version: ['>= 3.0', '< 5']),
  dependency('libcares', version: ['>= 1.17', '< 2']),
  dependency('yaml-0.1'),
  dependency('jansson', version: '>= 2.13'),
  dependency('libnghttp2', version: ['>= 1.43', '< 2']),
  dependency('threads'),
  cc.find_library('m'),
  cc.find_library('dl'),
  # Its headers alone: `keepwarm capture` loads it, so that the daemon never does.
  nftables.partial_dependency(compile_args: true, includes: true),
]
cc.has_header('uthash.h', required: true)
cc.has_header('sys/queue.h', required: true)
# Distributions add this to older versions, together with the limit that it lifts.
has_max_continuations = cc.has_function('nghttp2_option_set_max_continuations',
                                        dependencies: libraries)

system_config = get_option('prefix') / get_option('sysconfdir') / 'keepwarm/keepwarm.yaml'
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DKEEPWARM_VERSION="@0@"'.format(meson.project_version()),
  '-DKEEPWARM_SYSTEM_CONFIG="@0@"'.format(system_config),
  '-DHAVE_NGHTTP2_MAX_CONTINUATIONS=@0@'.format(has_max_continuations.to_int()),
  '-DHAVE_SYSTEMD=@0@'.format(systemd.to_int()),
  '-DHAVE_NFTABLES=@0@'.format(nftables.found().to_int()),
  cc.get_supported_arguments('-Wshadow', '-Wformat=2', '-Wstrict-prototypes', '-Wvla',
                             '-Wmissing-prototypes', '-fstack-protector-strong',
                             '-fstack-clash-protection', '-fcf-protection'),
  language: 'c')
if get_option('optimization') not in ['0', 'plain'] and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
if not cc.has_header_symbol('sys/stat.h', 'ALLPERMS', args: '-D_GNU_SOURCE') # musl
  add_project_arguments('-DACCESSPERMS=0777', '-DALLPERMS=07777', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

subdir('src')
executable('keepwarm', cli_sources, dependencies: core, install: true)
if get_option('tests')
  subdir('tests/unit')
endif
if get_option('tests') or get_option('fuzz')
  subdir('tests/fuzz')
endif

# The unit and the man pages give the package's paths. This puts in those of the installation.
relocate = [
  find_program('sed'),
  '-e', 's|/usr/bin/keepwarm|@0@|'.format(get_option('prefix') / get_option('bindir') / 'keepwarm'),
  '-e', 's|/etc/keepwarm/keepwarm.yaml|@0@|'.format(system_config),
  '@INPUT@',
]
subdir('man')
if systemd
  subdir('systemd')
endif
install_data('completion/keepwarm.bash', rename: 'keepwarm',
             install_dir: get_option('datadir') / 'bash-completion/completions')
install_data('conf/alerts.yml', 'conf/grafana.json', 'conf/keepwarm.yaml', 'conf/sidecar.yaml',
             install_dir: get_option('datadir') / 'doc/keepwarm/examples')
# install_data() would overwrite a file that the operator has edited.
meson.add_install_script('sh', '-c', '[ -e "$DESTDIR$2" ] || install -Dvm 644 "$1" "$DESTDIR$2"',
                         'sh', files('conf/keepwarm.yaml'), system_config)

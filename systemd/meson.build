service = configure_file(input: 'keepwarm.service', output: '@PLAINNAME@', command: relocate,
                         capture: true)
install_data(service, 'keepwarm.socket', 'keepwarm-admin.socket',
             install_dir: get_option('systemd_unit_dir'))
if nftables.found()
  configure_file(input: 'keepwarm-capture.service', output: '@PLAINNAME@', command: relocate,
                 capture: true, install_dir: get_option('systemd_unit_dir'))
endif
install_data('keepwarm.sysusers', rename: 'keepwarm.conf', install_dir: 'lib/sysusers.d')
install_data('keepwarm.tmpfiles', rename: 'keepwarm.conf', install_dir: 'lib/tmpfiles.d')

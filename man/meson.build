install_man(configure_file(input: 'keepwarm.1', output: 'keepwarm.1', command: relocate,
                           capture: true))

settings = custom_target(input: '../docs/configuration.md', output: 'keepwarm.yaml.5.in',
                         command: [find_program('from_markdown.py'), '@INPUT@'], capture: true)
custom_target(input: settings, output: 'keepwarm.yaml.5', command: relocate, capture: true,
              install: true, install_dir: get_option('mandir') / 'man5')

foreach page : ['keepwarm.1', 'keepwarm.yaml.5']
  install_man(configure_file(input: page, output: page, command: relocate, capture: true))
endforeach

library_sources += files('mapper.c', 'options.c', 'plugin.c', 'policy.c')

mapper_paths = configuration_data()
mapper_paths.set_quoted('PLUGINS_FROM_BINDIR', ways['tools to plugins'])
configure_file(output: 'paths.h', configuration: mapper_paths)

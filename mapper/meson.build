library_sources += files('mapper.c', 'options.c', 'plugin.c', 'policy.c')

# The way from an installed tool to the plugins.
plugins_from_bindir = plugin_dir
foreach level : get_option('bindir').split('/')
  plugins_from_bindir = '..' / plugins_from_bindir
endforeach
mapper_paths = configuration_data()
mapper_paths.set_quoted('PLUGINS_FROM_BINDIR', plugins_from_bindir)
configure_file(output: 'paths.h', configuration: mapper_paths)

nvl72 = shared_module('nvl72', 'nvl72.c',
  name_prefix: '',
  c_args: strict_args,
  include_directories: public_include,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: plugin_dir)

subdir('nccl')

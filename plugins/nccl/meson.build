nccl_tuner = shared_module('tuner', 'tuner.c',
  name_prefix: '',
  c_args: strict_args,
  install: true,
  install_dir: plugin_dir / 'nccl')

library_sources += files('collectives/schedule.c', 'nccl.c', 'nccl_tuner.c', 'network.c',
  'trouble.c', 'ucx_config.c')
library_deps += [ucx, libuv]
subdir('job')

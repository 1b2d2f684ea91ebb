library_sources += files('collectives/schedule.c')
library_sources += files('ucx/config.c', 'ucx/locality.c', 'ucx/messages.c', 'ucx/open.c',
  'ucx/receive.c', 'ucx/thread.c', 'ucx/errors.c')
library_deps += [ucx, libuv]
subdir('job')

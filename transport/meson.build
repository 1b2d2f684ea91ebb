library_sources += files('collectives/schedule.c')
library_sources += files('messages/messages.c', 'messages/open.c', 'messages/thread.c',
  'messages/unmatched.c')
library_sources += files('shm/large.c', 'shm/locality.c', 'shm/ring.c', 'shm/segment.c')
library_sources += files('ucx/config.c', 'ucx/errors.c', 'ucx/worker.c')
library_deps += [ucx, libuv]
subdir('job')

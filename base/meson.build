library_sources += files('arena.c', 'digest.c', 'element.c', 'error.c', 'exception.c', 'files.c',
  'memory.c', 'names.c', 'nvtx.c', 'openmp.c', 'recorder.c', 'settings.c', 'sort.c', 'table.c',
  'text.c', 'thread.c', 'user_code.c')

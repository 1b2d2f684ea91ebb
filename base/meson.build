library_sources += files('arena.c', 'digest.c', 'element.c', 'error.c', 'files.c', 'memory.c',
  'names.c', 'nvtx.c', 'recorder.c', 'settings.c', 'sort.c', 'table.c', 'text.c', 'thread.c')

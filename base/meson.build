library_sources += files('arena.c', 'counters.c', 'digest.c', 'element.c', 'error.c', 'memory.c',
  'nvtx.c', 'recorder.c', 'settings.c', 'sort.c', 'table.c', 'text.c', 'thread.c')

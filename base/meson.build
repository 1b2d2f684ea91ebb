library_sources += files('arena.c', 'counters.c', 'digest.c', 'element.c', 'error.c', 'memory.c',
  'settings.c', 'sort.c', 'table.c', 'thread.c')

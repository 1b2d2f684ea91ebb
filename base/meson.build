library_sources += files('counters.c', 'digest.c', 'element.c', 'error.c', 'memory.c',
  'settings.c', 'table.c')

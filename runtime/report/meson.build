library_sources += files(
  'print.c', 'save.c', 'stats.c')

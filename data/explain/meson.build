library_sources += files(
  'explain.c', 'merge.c')

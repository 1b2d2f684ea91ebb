library_sources += files(
  'drawing.c', 'explain.c', 'merge.c', 'print.c', 'save.c')

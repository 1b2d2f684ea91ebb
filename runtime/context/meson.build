library_sources += files(
  'context.c', 'values.c')

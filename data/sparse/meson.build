library_sources += files(
  'index_table.c', 'footprint.c', 'overlap.c', 'route.c', 'sets.c', 'shuffle.c')

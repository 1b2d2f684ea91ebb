library_sources += files(
  'directory.c', 'footprint.c', 'overlap.c', 'route.c', 'sets.c', 'shuffle.c')

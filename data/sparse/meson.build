library_sources += files(
  'footprint.c', 'overlap.c', 'route.c', 'sets.c', 'shuffle.c')

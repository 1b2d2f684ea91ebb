library_sources += files(
  'footprint.c', 'gpu_shuffle.c', 'overlap.c', 'route.c', 'sets.c', 'shuffle.c')

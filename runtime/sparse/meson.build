library_sources += files(
  'directory.c', 'route.c', 'sets.c', 'shuffle.c')
